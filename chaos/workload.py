"""The calls that agents make. Every tool notes its start and end on disk, and prints its call's name."""

import random
from dataclasses import dataclass

from reprieve import Budget

_SHARES = {
    "quick": 47,
    "idempotent": 20,
    "slow_idempotent": 4,
    "command": 12,
    "failing": 2,
    "promoted": 4,
    "promoted_late": 0.5,
    "background": 3,
    "hung": 2,
    "hung_python": 0.2,
    "killed_at_soft": 1,
    "cancelled": 2,
    "interrupted": 1,
    "server": 0.5,
    "daemon": 0.5,
}
# Out of its session and deaf to TERM, so that only a kill of the whole tree ends it.
_STUBBORN = "trap '' TERM; setsid sleep 600 & echo {name} $! >>pids"
# Longer than a rescue, or the call would be a job by then, and jobs are not retried.
_ROOM_FOR_A_RETRY = 9


@dataclass(frozen=True)
class Call:
    name: str
    kind: str
    tool: str
    args: dict
    options: dict
    ends: tuple
    """The statuses that it may end with, if nothing happens to its worker or its run."""
    pause: float
    """How long its agent thinks first."""


def run_options(agent):
    """A fifth of the agents pin their runs, and a fifth have one of three budgets that run out many times."""
    budgets = [Budget(wall=8, step=1.5), Budget(steps=25, step=1.5), Budget(tokens=3000)]
    return [{"pin": True}, {"budget": budgets[agent % 3]}, {}, {}, {}][agent % 5]


def call_of(seed, agent, index):
    name = f"{agent}.{index}"
    dice = random.Random(f"{seed}/{name}")
    [kind] = dice.choices(list(_SHARES), list(_SHARES.values()))
    seconds = round(dice.uniform(0.3, 1), 2)

    def python(tool, seconds, *ends, **options):
        return tool, {"name": name, "seconds": seconds}, options, ends

    def shell(middle, *ends, **options):
        command = f"echo start {name} >>effects; {middle.format(name=name)}; echo end {name} >>effects"
        return "shell", {"command": f"{command}; echo {name}"}, options, ends

    hang = f"{_STUBBORN}; wait"
    recipe = {
        "quick": python("mark", 0, "succeeded", soft=2),
        "idempotent": python("mark_idempotent", 0, "succeeded", soft=_ROOM_FOR_A_RETRY),
        "slow_idempotent": python("mark_idempotent", seconds / 2, "succeeded", soft=_ROOM_FOR_A_RETRY),
        "command": shell("true", "succeeded", soft=2),
        "failing": shell("exit 3", "failed", soft=2),
        "promoted": shell(f"sleep {seconds}", "succeeded", soft=0.1),
        "promoted_late": shell("sleep 3", "succeeded", soft=2),
        "background": shell(f"sleep {2 * seconds}", "succeeded", soft=1, background=True),
        "hung": shell(hang, "timed_out", soft=0.1, hard=1 + seconds),
        "hung_python": python("hang", 600, "timed_out", soft=0.1, hard=1 + seconds),
        "killed_at_soft": shell(hang, "timed_out", soft=0.2, on_soft="kill"),
        "cancelled": shell(hang, "cancelled", soft=0.1),
        # Its cancellation is one attempt, which an outage can swallow.
        "interrupted": shell(hang, "cancelled", "timed_out", soft=1, hard=2),
        "server": shell(hang, soft=1, background=True),
        "daemon": shell(_STUBBORN, "succeeded", soft=2),
    }[kind]
    return Call(name, kind, *recipe, pause=dice.uniform(0, 0.06))

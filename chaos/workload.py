"""The calls that agents make. Every tool notes its start and end on disk, and prints its call's name.

Those notes are beside the workspaces, where every host sees them. A tool also adds its name to its agent's
trail, which is in the workspace, for later commands to read.
"""

import os
import random
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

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
    "endless": 0.5,
    "daemon": 0.5,
}
# Out of its session and deaf to TERM, so that only a kill of the whole tree ends it.
_STUBBORN = "trap '' TERM; setsid sleep 600 & echo {name} $! $(readlink /proc/self/ns/pid) >>../marks/pids"
# Longer than a rescue, or the call would be a job by then, and jobs are not retried.
_ROOM_FOR_A_RETRY = 9
_SERVER = shlex.join([os.path.realpath(sys.executable), "-IS", str(Path(__file__).with_name("server.py"))])
# No other job, so that nothing but its server keeps such a run on a host.
_SERVING_ROUND = ("server", "visit", "visit", "visit", "quick", "idempotent")
_SERVING = 3
_READS_BACK = 5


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
    looks_for: tuple
    """The calls whose names it tries to see: in its agent's trail, or by visiting their server."""


def run_options(agent):
    """By fifths, agents pin their runs, have budgets that run out many times, have low priority, or serve.

    Half of each work on their host's own disk, and half on a volume that the hosts share.
    """
    budgets = [Budget(wall=8, step=1.5), Budget(steps=25, step=1.5), Budget(tokens=3000)]
    role = [{"pin": True}, {"budget": budgets[agent % 3]}, {"priority": "low"}, {}, {}][agent % 5]
    return role | {"workspace": "own" if agent % 2 else "volume"}


def call_of(seed, agent, index):
    name = f"{agent}.{index}"
    dice = random.Random(f"{seed}/{name}")
    [kind] = dice.choices(list(_SHARES), list(_SHARES.values()))
    seconds = round(dice.uniform(0.3, 1), 2)
    if agent % 5 == _SERVING:
        kind = _SERVING_ROUND[index % len(_SERVING_ROUND)]
    server = f"{agent}.{index - index % len(_SERVING_ROUND)}"
    earlier = tuple(f"{agent}.{index - back}" for back in range(1, _READS_BACK + 1))

    def python(tool, seconds, *ends, **options):
        return tool, {"name": name, "seconds": seconds}, options, ends

    def shell(middle, *ends, **options):
        start = f"echo start {name} >>../marks/effects; echo {name} >>trail-{agent}"
        end = f"echo end {name} >>../marks/effects; echo {name}"
        return "shell", {"command": f"{start}; {middle}; {end}"}, options, ends

    stubborn = _STUBBORN.format(name=name)
    hang = f"{stubborn}; wait"
    read = f"echo saw {name} $(grep -Fx -e {' -e '.join(earlier)} trail-{agent}) >>../marks/effects"
    # As an agent would, it gives the server a moment to come up.
    visit = (
        f"port=../marks/ports/{server}; for _ in {{1..20}}; do [ -s $port ] && break; sleep 0.05; done; "
        f"[ -s $port ] && echo saw {name} $(cat 2>/dev/null </dev/tcp/127.0.0.1/$(<$port)) >>../marks/effects"
    )
    serve = f"{_SERVER} {name} {_SERVING_ROUND.count('visit')}"
    recipe = {
        "quick": python("mark", 0, "succeeded", soft=2),
        "idempotent": python("mark_idempotent", 0, "succeeded", soft=_ROOM_FOR_A_RETRY),
        "slow_idempotent": python("mark_idempotent", seconds / 2, "succeeded", soft=_ROOM_FOR_A_RETRY),
        "command": shell(read, "succeeded", soft=2),
        "failing": shell("exit 3", "failed", soft=2),
        "promoted": shell(f"sleep {seconds}", "succeeded", soft=0.1),
        "promoted_late": shell("sleep 3", "succeeded", soft=2),
        "background": shell(f"sleep {2 * seconds}", "succeeded", soft=1, background=True),
        "hung": shell(hang, "timed_out", soft=0.1, hard=1 + seconds),
        "hung_python": python("hang", 600, "timed_out", soft=0.1, hard=1 + seconds),
        "killed_at_soft": shell(hang, "timed_out", soft=0.2, on_soft="kill"),
        "cancelled": shell(hang, "cancelled", soft=0.1, hard="run"),
        # Its cancellation is one attempt, which an outage can swallow.
        "interrupted": shell(hang, "cancelled", "timed_out", soft=1, hard=2),
        "endless": shell(hang, soft=1, background=True),
        "daemon": shell(stubborn, "succeeded", soft=2),
        "server": shell(serve, "succeeded", "timed_out", soft=0.1, hard=3, background=dice.random() < 0.5),
        "visit": shell(visit, "succeeded", soft=2),
    }[kind]
    looks_for = {"command": earlier, "visit": (server,)}.get(kind, ())
    return Call(name, kind, *recipe, pause=dice.uniform(0, 0.06), looks_for=looks_for)

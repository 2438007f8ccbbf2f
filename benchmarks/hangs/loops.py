"""Real loops, and healthy commands that keep a core busy. `hangs` includes this."""

import asyncio
from functools import partial
from statistics import fmean

from benchmarks.hangs import cases
from benchmarks.hangs.agent import ROUNDS, Agent, in_lanes, stage
from benchmarks.hangs.loop_cases import HEALTHY, LOOPS, UNTRIED_HEALTHY, UNTRIED_LOOPS, add_files
from benchmarks.hangs.scores import SHORT
from benchmarks.measuring import show

_STAGGER = 2


async def _trials(stack, folder, env, loops, healthy):
    async with stack.async_client() as client:
        agent = Agent(client, folder, env)

        async def loop(case, delay=0):
            await agent.hang(case, 1, delay, asyncio.Barrier(1))

        polling = [case for case in loops if case.kind == "polling"]
        await asyncio.gather(
            in_lanes(loop, [case for case in loops if case not in polling]),
            *(loop(case, n * _STAGGER) for n, case in enumerate(polling)),
        )
        for round in range(1, ROUNDS + 1):
            await in_lanes(partial(agent.work, round=round), healthy)
        return agent.trials


def _kind(trial):
    return trial.first.waiting_on.kind if trial.first.waiting_on else "working"


def _show_each(trials):
    print(f"\n{'loop':30}{'released':>9}  kind")
    for trial in trials:
        if trial.case.kind:
            print(f"{trial.case.name:30}{trial.released:9.1f}  {_kind(trial)}")
    print(f"\n{'healthy':30}{'seconds':>9}  promoted in each round, as")
    for case in dict.fromkeys(trial.case for trial in trials if not trial.case.kind):
        own = [trial for trial in trials if trial.case == case]
        rounds = " ".join(_kind(trial) if trial.first.promoted else "." for trial in own)
        print(f"{case.name:30}{own[0].ended:9.1f}  {rounds}")


def _show_figures(title, trials):
    print(f"\n{title}")
    if loops := [trial for trial in trials if trial.case.kind]:
        seconds = fmean(trial.released for trial in loops)
        right = sum(_kind(trial) == trial.case.kind for trial in loops)
        show("mean release from a loop, the first time", f"{seconds:.1f} s", "13 s", seconds <= 13)
        show("loops given the right kind", f"{right} of {len(loops)}", "9 in 10", right >= 0.9 * len(loops))
    healthy = [trial for trial in trials if not trial.case.kind]
    killed = sum(trial.last.status != "succeeded" for trial in healthy)
    show("healthy commands killed, in all rounds", f"{killed} of {len(healthy)}", "none", not killed)
    for round, when, share, target in ((1, "first", 0.1, "1 in 10"), (ROUNDS, "fourth", 0, "none")):
        short = [trial for trial in healthy if trial.round == round and trial.ended < SHORT]
        promoted = sum(trial.first.promoted for trial in short)
        label = f"of those under {SHORT} s, promoted the {when} time"
        show(label, f"{promoted} of {len(short)}", target, promoted <= share * len(short))


def main():
    loops, healthy = LOOPS + UNTRIED_LOOPS, HEALTHY + UNTRIED_HEALTHY
    cases.name_missing(loops + healthy)
    with stage() as (stack, folder, env):
        add_files(folder)
        trials = asyncio.run(_trials(stack, folder, env, cases.available(loops), cases.available(healthy)))
    _show_each(trials)
    _show_figures("All of them:", trials)
    untried = [trial for trial in trials if trial.case in UNTRIED_LOOPS + UNTRIED_HEALTHY]
    _show_figures("Only those that were first run once the thresholds were fixed:", untried)

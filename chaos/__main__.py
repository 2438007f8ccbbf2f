"""`python -m chaos [SEED]...` breaks things under load and checks the promises. Run it on an idle machine."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from chaos.checker import violations
from chaos.figures import figures
from chaos.scenario import Scenario, failovers, full
from chaos.timing import TIMED_CHECKS
from chaos.trial import run_trial
from chaos.workspaces import check_owned_workspaces

_CASES_SHOWN = 5


def _holds(scenario):
    folder, began = Path(tempfile.mkdtemp(prefix="reprieve-chaos-")), time.monotonic()
    print(f"== seed {scenario.seed}: {scenario.calls:,} calls, {scenario.agents} agents", flush=True)
    evidence = run_trial(scenario, folder)
    found = violations(evidence) | violations(evidence, TIMED_CHECKS)
    if scenario.hosts > 1:
        (folder / "owned").mkdir()
        problems = check_owned_workspaces(scenario.seed, folder / "owned")
        found |= {"owned_workspaces": problems} if problems else {}
    totals = {"took": f"{time.monotonic() - began:.0f} s", "violations": sum(map(len, found.values()))}
    for label, figure in (figures(evidence) | totals).items():
        print(f"{label:28} {figure}")
    for check, cases in found.items():
        print(f"VIOLATED {check.replace('_', ' ')}: {len(cases)}", *cases[:_CASES_SHOWN], sep="\n    ")
    if found:
        print(f"The journal, the logs and Redis's data are kept in {folder}")
    else:
        shutil.rmtree(folder)
    return not found


parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
parser.add_argument("seeds", metavar="SEED", type=int, nargs="*")
parser.add_argument("--calls", type=int, default=Scenario.calls, help="for each seed")
parser.add_argument("--failovers", type=int, help="inflict only this many failovers, in light traffic")
arguments = parser.parse_args()
if arguments.failovers:
    scenarios = [failovers(seed, arguments.failovers) for seed in arguments.seeds or [1]]
else:
    scenarios = [full(seed, arguments.calls) for seed in arguments.seeds or [1, 2]]
verdicts = list(map(_holds, scenarios))
sys.exit(0 if all(verdicts) else 1)

"""`python -m chaos [SEED]...` breaks things under load and checks the promises. Run it on an idle machine."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from chaos.checker import violations
from chaos.figures import figures
from chaos.scenario import Scenario, full
from chaos.timing import TIMED_CHECKS
from chaos.trial import run_trial

_CASES_SHOWN = 5


def _holds(scenario):
    folder, began = Path(tempfile.mkdtemp(prefix="reprieve-chaos-")), time.monotonic()
    print(f"== seed {scenario.seed}: {scenario.calls:,} calls, {scenario.agents} agents", flush=True)
    evidence = run_trial(scenario, folder)
    found = violations(evidence) | violations(evidence, TIMED_CHECKS)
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
parser.add_argument("seeds", metavar="SEED", type=int, nargs="*", default=[1, 2])
parser.add_argument("--calls", type=int, default=Scenario.calls, help="for each seed")
arguments = parser.parse_args()
verdicts = [_holds(full(seed, arguments.calls)) for seed in arguments.seeds]
sys.exit(0 if all(verdicts) else 1)

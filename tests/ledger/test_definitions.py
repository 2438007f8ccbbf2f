"""`make lint` holds the Lua and the Python together. These plant a slip of each kind, and see it reported."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reprieve_scheduler
from tests.support.cluster import ROOT

SLIPS = [
    ("lua/claim.lua", "input.lease,", "input.leese,", "claim.lua: input.leese is not passed"),
    ("for_workers.py", "inputs_seen=inputs_seen", "input_seen=inputs_seen", "input.input_seen is never read"),
    ("lua/send.lua", "call.interactive", "call.interactiv", "CallRecord has no field interactiv"),
    ("records.py", "    step_cap:", "    steps_cap:", "RunRecord has no field step_cap"),
    ("lua/lib/recovery.lua", "worker.confirmed = ", "worker.confirm = ", "WorkerRecord has no field confirm"),
    ("lua/hold_runs.lua", "load_run(", "lode_run(", "undefined variable 'lode_run'"),
    ("lua/cancel.lua", "load_call(", "pcall(load_call, ", "undefined variable 'load_call'"),
    ("lua/lib/inputs.lua", "function forget_inputs", "function touch", "touch is defined twice"),
    ("lua/lib/walks.lua", ">= LEFT_TO_OWNER", ">= 1", "LEFT_TO_OWNER is never used"),
    ("lua/read_fleet.lua", "key.counters", "key.counter", "undefined field 'counter' of global 'key'"),
]


@pytest.mark.skipif(not shutil.which("luacheck"), reason="luacheck is not installed")
def test_each_kind_of_slip_is_reported(tmp_path):
    def lint():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(
            [sys.executable, ROOT / "scripts/lint_lua.py"], env=environment, capture_output=True, text=True
        )

    package = shutil.copytree(Path(reprieve_scheduler.__file__).parent, tmp_path / "reprieve_scheduler")
    assert lint().returncode == 0
    for file, right, wrong, _ in SLIPS:
        path = package / "ledger" / file
        assert right in path.read_text()
        path.write_text(path.read_text().replace(right, wrong))
    linted = lint()
    assert linted.returncode == 1
    assert [message for *_, message in SLIPS if message not in linted.stdout] == []

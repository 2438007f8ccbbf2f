"""What the sandbox adds to a call. Two workers take turns, so that the machine's drift reaches both."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from reprieve_workers.processes.confinement import OLDEST_ABI, landlock_abi

CALLS = (
    ("shell", {"command": "true"}),
    ("read_file", {"path": "page"}),
    ("git_status", {}),
    ("grep", {"pattern": "line"}),
    ("noop", {}),
)
TARGET_MS = 3
TURN = 10


def main():
    if landlock_abi() < OLDEST_ABI:
        print("needs Landlock")
        return
    turns = int(sys.argv[1]) if sys.argv[1:] else 50
    with ExitStack() as cleanup:
        workspace, homes = (cleanup.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        Path(workspace, "page").write_text("line\n" * 50)
        subprocess.run(["git", "init", "-q", workspace], check=True)
        runs = []
        for enabled in (False, True):
            stack = cleanup.enter_context(cluster(sandbox={"enabled": enabled, "homes": homes}))
            stack.worker()
            runs.append(stack.client().start_run(workspace))
        print(f"Landlock ABI {landlock_abi()}, user {os.geteuid()}, {turns * TURN} calls each")
        for tool, args in CALLS:
            off, on = [], []
            for _ in range(turns + 1):
                for run, samples in zip(runs, (off, on), strict=True):
                    samples += timings(lambda: succeeded(run.call(tool, args, soft=30)), TURN)  # noqa: B023
            before, after = ms(off[TURN:]), ms(on[TURN:])
            figure = f"p50 {before:.2f} ms off, {after:.2f} ms on: {after - before:+.2f} ms"
            show(tool, figure, f"{TARGET_MS} ms", after - before <= TARGET_MS)


if __name__ == "__main__":
    main()

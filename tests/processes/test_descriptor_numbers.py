"""A program's extra descriptors have fixed numbers, which its owner may happen to be using."""

import subprocess
import sys

import pytest

OWNER = """
import asyncio, os, sys
from reprieve_workers.processes.guardian import EXTRA_FD, Guardian

async def main():
    while os.open(os.devnull, os.O_RDONLY) < int(sys.argv[1]):
        pass
    guardian = Guardian()
    command = ["bash", "-c", f"echo written >&{EXTRA_FD}; exit 7"]
    tree = guardian.spawn(command, env={"PATH": os.defpath}, cwd=".", fds={EXTRA_FD: 1})
    await tree.gone.wait()
    print(tree.exit_code)
    await guardian.close()

asyncio.run(main())
"""


@pytest.mark.parametrize("open_files", [93, 94])
def test_commands_run_however_many_files_their_owner_had_open(open_files):
    done = subprocess.run([sys.executable, "-c", OWNER, str(open_files)], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("written\n7\n", "")

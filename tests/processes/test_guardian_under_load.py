import asyncio
import os
import signal
import sys

import psutil
import pytest

from reprieve_workers.processes.guardian import Guardian

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]


async def test_a_stream_of_new_commands_does_not_put_off_a_kill(tmp_path):
    guardian = Guardian()

    def start(script):
        return guardian.spawn(["sh", "-c", script], env={"PATH": os.defpath}, cwd=tmp_path, fds={})

    try:
        stubborn = start("trap '' TERM; touch ready; sleep 60")
        while not (stubborn.pid and (tmp_path / "ready").exists()):
            await asyncio.sleep(0.01)
        process = psutil.Process(stubborn.keeper).parent()
        process.send_signal(signal.SIGSTOP)
        stubborn.begin_stop(0)
        onlookers = [start(f"grep -qs 'State:.S' /proc/{stubborn.pid}/status") for _ in range(20)]
        process.send_signal(signal.SIGCONT)
        await asyncio.gather(*(tree.gone.wait() for tree in onlookers))
        assert [tree.exit_code for tree in onlookers].count(0) <= 1
    finally:
        await guardian.close()

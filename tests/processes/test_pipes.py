import asyncio
import os

import pytest
import uvloop

from reprieve_workers.processes.pipes import for_a_transport


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_transport_closes_its_pipe_and_no_file_that_takes_its_number(run):
    class Overtaken:
        """Another thread opens a file just before the transport closes this one."""

        def __init__(self, pipe):
            self._pipe, self.fileno, self.number = pipe, pipe.fileno, pipe.fileno()

        def close(self):
            opened.append(os.dup(reading))
            while opened[-1] < self.number:
                opened.append(os.dup(reading))
            self._pipe.close()

    async def close_a_transport():
        pipe = Overtaken(for_a_transport(os.fdopen(writing, "wb")))
        transport, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
        transport.close()
        while not opened:
            await asyncio.sleep(0)

    (reading, writing), opened = os.pipe(), []
    run(close_a_transport())
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    for each in (reading, *opened):
        os.close(each)

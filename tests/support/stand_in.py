"""Lets a library that starts its own server, as an MCP client does, have a preloaded one."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from tests.support.cluster import start

_HAND_OVER = """
import socket, sys
with socket.socket(socket.AF_UNIX) as test:
    test.connect(sys.argv[1])
    socket.send_fds(test, [b"!"], [0, 1, 2])
    test.recv(1)
"""


@contextmanager
def stand_in_for(argv, cwd, env):
    """Yields a command that gives its standard streams to `argv`, and lasts as long as that does."""

    def serve(listener):
        with listener.accept()[0] as stand_in, ExitStack() as cleanup:
            streams = [cleanup.enter_context(open(each)) for each in socket.recv_fds(stand_in, 1, 3)[1]]  # noqa: PTH123
            process = start(argv, cwd, env, *streams)
            cleanup.callback(process.kill)
            process.wait(100)

    with (
        TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX) as listener,
        ThreadPoolExecutor() as pool,
    ):
        listener.bind(f"{folder}/socket")
        listener.listen()
        listener.settimeout(30)
        serving = pool.submit(serve, listener)
        yield [sys.executable, "-I", "-S", "-c", _HAND_OVER, listener.getsockname()]
        serving.result()

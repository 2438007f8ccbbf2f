"""The socket of an HTTP server."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from reprieve_scheduler.errors import SettingsError
from reprieve_workers.processes.open_files import allow_many_files

PATIENCE = 20.0
"""Seconds in which a client must send a request's head, send a piece of its body, or read some of a reply."""


@contextmanager
def listen(address: str, port: int) -> Iterator[tuple[socket.socket, str]]:
    """The listening socket, and its URL."""
    allow_many_files()
    family, host = (socket.AF_INET6, f"[{address}]") if ":" in address else (socket.AF_INET, address)
    try:
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SettingsError(
            f"cannot listen on {host}:{port} ({cause}): choose another --port or --address"
        ) from None
    with listener:
        yield listener, f"http://{host}:{port}"

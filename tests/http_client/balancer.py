"""A load balancer on loopback that loses the requests and replies that a test chooses."""

import asyncio
import itertools
import re
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from reprieve.client.loop_thread import LoopThread


def reply(status, headers="", body=""):
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def each_lost_twice():
    """First on its way there, and then on its way back."""
    tries = Counter()

    def fate(head):
        key = re.search(r"(?i)idempotency-key: (\w+)", head)
        tries[name := key[1] if key else re.match(r"\S+ [^\s?]+", head)[0]] += 1
        return None if key and tries[name] > 2 else (None, "request", "reply")[tries[name] % 3]

    return fate


class Balancer:
    """Gives each request to the next of `servers`. `fate` gets its head, and says what becomes of it:

    "request" or "reply" is lost with the connection. "midway" cuts that while the server works, and "silence"
    keeps it open for ever without the reply. Bytes are answered in the server's place. None lets it be.
    """

    def __init__(self, *servers, fate=lambda _: None, tls=None):
        self.fate, self.heads, self.fates = fate, [], Counter()
        self._ports = itertools.cycle([urlsplit(server.url).port for server in servers])
        self._thread = LoopThread()
        self._listener = self._thread.run(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        async def stop():
            self._listener.close()

        self._thread.stop(stop)

    async def _serve(self, reader, writer):
        with suppress(OSError, EOFError, TimeoutError, asyncio.CancelledError):
            while True:
                head, request = await _message(reader)
                self.heads.append(head)
                self.fates[fate := self.fate(head)] += 1
                if fate == "request":
                    break
                async with asyncio.timeout(0.05 if fate == "midway" else None):
                    answer = fate if isinstance(fate, bytes) else await self._forward(request)
                if fate in ("reply", "midway"):
                    break
                if fate != "silence":
                    writer.write(answer)
        writer.close()

    async def _forward(self, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", next(self._ports))
        try:
            writer.write(request)
            return (await _message(reader))[1]
        finally:
            writer.close()


async def _message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return head.decode(), head + await reader.readexactly(int(length[1]) if length else 0)

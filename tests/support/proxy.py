"""A loopback network link that a test can slow, cut and heal."""

import asyncio
import socket
import threading
from contextlib import suppress

_CHUNK = 16_384


class Proxy:
    """Forwards `port` to `target_port`. `rate` is bytes a second each way, shared by all connections.
    `delay` is the seconds that data takes each way. With `path`, it listens on that Unix socket instead.

    While it is cut nothing gets through on any connection, old or new, and neither end is told. As with TCP
    across a real partition, what was sent meanwhile arrives once it heals.
    """

    def __init__(self, target_port, rate=None, delay=0, path=None):
        self.target_port, self.rate, self.delay = target_port, rate, delay
        address, family = (str(path), socket.AF_UNIX) if path else (("127.0.0.1", 0), socket.AF_INET)
        self._listener = socket.create_server(address, family=family)
        # A small buffer, so that a sender feels the rate.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _CHUNK)
        self.port = None if path else self._listener.getsockname()[1]
        self._whole, self._closing = asyncio.Event(), asyncio.Event()
        self._outward, self._homeward = asyncio.Lock(), asyncio.Lock()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.heal()

    def cut(self):
        self._do(self._whole.clear)

    def heal(self):
        self._do(self._whole.set)

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _do(self, action):
        async def act():
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    def _run(self):
        with self._runner:
            self._runner.run(self._serve())

    async def _serve(self):
        server = await asyncio.start_server(self._join, sock=self._listener, limit=_CHUNK)
        await self._closing.wait()
        server.close()

    async def _join(self, from_client, to_client):
        with suppress(OSError, asyncio.CancelledError):
            await self._whole.wait()
            from_target, to_target = await asyncio.open_connection("127.0.0.1", self.target_port)
            await asyncio.gather(
                self._carry(from_client, to_target, self._outward),
                self._carry(from_target, to_client, self._homeward),
            )
        to_client.close()

    async def _carry(self, source, sink, lane):
        try:
            with suppress(OSError):
                while data := await source.read(_CHUNK):
                    if rate := self.rate:
                        async with lane:
                            await asyncio.sleep(len(data) / rate)
                    await self._whole.wait()
                    if self.delay:
                        self._loop.call_later(self.delay, sink.write, data)
                        continue
                    sink.write(data)
                    await sink.drain()
            await self._whole.wait()
        finally:
            sink.close()

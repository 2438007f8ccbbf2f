"""An event loop on a thread of its own, for blocking code to run coroutines on."""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

from reprieve_scheduler.errors import UsageError

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._admission = threading.Lock()
        self.stopped = False
        made: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(
            target=self._serve, args=(made, threading.get_native_id()), name="reprieve", daemon=True
        )
        self._thread.start()
        self._loop = made.result()

    @staticmethod
    def _serve(made: Future[asyncio.AbstractEventLoop], callers_thread: int) -> None:
        try:
            if threading.get_native_id() == callers_thread:
                raise UsageError(
                    "Client needs a real thread, and gevent or eventlet has replaced threads with greenlets: "
                    "leave them unpatched, as with gevent's patch_all(thread=False, queue=False)"
                )
            # When a uvloop closes, Linux interrupts the thread that made it. In the caller's thread, that
            # would cut short a write to a pipe.
            loop = uvloop.new_event_loop()
        except Exception as error:
            made.set_exception(error)
        else:
            made.set_result(loop)
            loop.run_forever()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        finished, tasks = threading.Lock(), []
        finished.acquire()

        def start() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(lambda _: finished.release())

        with self._admission:
            if self.stopped or os.getpid() != self._pid:
                work.close()
                raise UsageError("this client is closed, or was made before a fork: make a new one")
            self._loop.call_soon_threadsafe(start)
        try:
            finished.acquire()
        except BaseException:
            # Ctrl-C. The task gets a moment to cancel its call before the program goes on to exit.
            if not (tasks and tasks[0].done()):
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                finished.acquire(timeout=2)
            raise
        if tasks[0].cancelled():
            raise UsageError("this client was closed by another thread")
        return tasks[0].result()

    def stop(self, last: Callable[[], Awaitable[None]]) -> None:
        async def wind_up() -> None:
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others)
            await last()

        # After a fork, the thread and the connections are still the parent's. At exit, the thread is frozen.
        if os.getpid() != self._pid or sys.is_finalizing():
            return
        with self._admission:
            if self.stopped:
                return
            self.stopped = True
        asyncio.run_coroutine_threadsafe(wind_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

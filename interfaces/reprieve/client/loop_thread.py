"""An event loop on a thread of its own, for blocking code to run coroutines on."""

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from reprieve_scheduler.errors import UsageError

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._admission = threading.Lock()
        self.stopped = False
        self._when_dropped: weakref.finalize[..., LoopThread] | None = None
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
            loop.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        finished, tasks = threading.Lock(), []
        finished.acquire()

        def start() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(lambda _: finished.release())

        with self._admission:
            if self.stopped or os.getpid() != self._pid or sys.is_finalizing():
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

    def look_after(
        self, close: Callable[[], Awaitable[None]], at_exit: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """For an owner that is never closed: `close` runs when this is dropped, or else `at_exit` does."""
        self._when_dropped = weakref.finalize(self, _stop_soon, self._loop, self._pid, close)
        self._when_dropped.atexit = False
        _at_exit[self] = at_exit

    def stop(self, last: Callable[[], Awaitable[None]]) -> None:
        # After a fork, the thread and the connections are still the parent's. At exit, the thread is frozen.
        if os.getpid() != self._pid or sys.is_finalizing():
            return
        with self._admission:
            if self.stopped:
                return
            self.stopped = True
        if self._when_dropped:
            self._when_dropped.detach()
        wound_up = _stop_soon(self._loop, self._pid, last)
        self._thread.join()
        wound_up.result()


def _stop_soon(
    loop: asyncio.AbstractEventLoop, pid: int, last: Callable[[], Awaitable[None]]
) -> Future[None]:
    async def wind_up() -> None:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        await last()

    if os.getpid() != pid:
        return Future()
    wound_up = asyncio.run_coroutine_threadsafe(wind_up(), loop)
    wound_up.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
    return wound_up


_at_exit: weakref.WeakKeyDictionary[LoopThread, Callable[[], Coroutine[Any, Any, None]]] = (
    weakref.WeakKeyDictionary()
)


@atexit.register
def _before_the_threads_freeze() -> None:
    for thread, work in list(_at_exit.items()):
        with suppress(UsageError):
            thread.run(work())

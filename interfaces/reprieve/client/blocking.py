"""The blocking client: AsyncClient and AsyncRun, driven on a private event loop."""

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import uvloop

from reprieve.client.async_client import AsyncClient
from reprieve.client.async_run import AsyncRun, AsyncStep
from reprieve_scheduler.errors import UsageError

P = ParamSpec("P")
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


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        thread: LoopThread = self._thread
        return thread.run(method(self._inner, *args, **kwargs))

    return blocking


def _blocking_run(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncRun]],
) -> Callable[Concatenate[Any, P], "Run"]:
    @functools.wraps(method)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "Run":
        return Run(self._thread, self._thread.run(method(self._inner, *args, **kwargs)))

    return blocking


class Step:
    def __init__(self, thread: LoopThread, inner: AsyncStep) -> None:
        self._thread, self._inner = thread, inner
        self.index = inner.index

    remaining = _blocking(AsyncStep.remaining)


class Run:
    def __init__(self, thread: LoopThread, inner: AsyncRun) -> None:
        self._thread, self._inner = thread, inner
        self.id, self.workspace, self.agent, self.name = inner.id, inner.workspace, inner.agent, inner.name
        self.tenant, self.resumed = inner.tenant, inner.resumed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._thread.run(self._inner.__aexit__(kind, error, traceback))

    @contextmanager
    def step(self) -> Iterator[Step]:
        """One model call and the tool calls it asks for. Raises Expired when a run clock is out."""
        step = self._inner.step()
        entered = self._thread.run(step.__aenter__())
        try:
            yield Step(self._thread, entered)
        finally:
            self._thread.run(step.__aexit__(None, None, None))

    call = _blocking(AsyncRun.call)
    tools = _blocking(AsyncRun.tools)
    get = _blocking(AsyncRun.get)
    jobs = _blocking(AsyncRun.jobs)
    output = _blocking(AsyncRun.output)
    wait = _blocking(AsyncRun.wait)
    cancel = _blocking(AsyncRun.cancel)
    send = _blocking(AsyncRun.send)
    completions = _blocking(AsyncRun.completions)
    ack = _blocking(AsyncRun.ack)
    spend = _blocking(AsyncRun.spend)
    remaining = _blocking(AsyncRun.remaining)
    child = _blocking_run(AsyncRun.child)
    land = _blocking(AsyncRun.land)
    conclude = _blocking(AsyncRun.conclude)
    close = _blocking(AsyncRun.close)
    detach = _blocking(AsyncRun.detach)


class Client:
    """Safe to share between threads. Keyword arguments are settings."""

    def __init__(self, redis_url: str | None = None, **settings: Any) -> None:
        self._inner = AsyncClient(redis_url, **settings)
        self._thread = LoopThread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. Runs stay open until they are closed or abandoned."""
        self._thread.stop(self._inner.close)

    start_run = _blocking_run(AsyncClient.start_run)
    attach = _blocking_run(AsyncClient.attach)
    tools = _blocking(AsyncClient.tools)
    runs = _blocking(AsyncClient.runs)

"""The blocking client: AsyncClient and AsyncRun, driven on a private event loop."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from reprieve.client.async_client import AsyncClient
from reprieve.client.async_run import AsyncRun, AsyncStep
from reprieve.client.backend import Role
from reprieve.client.loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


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

    # Or help() would say that it returns an AsyncRun.
    vars(blocking)["__signature__"] = inspect.signature(method).replace(return_annotation="Run")
    return blocking


class Step:
    __doc__ = AsyncStep.__doc__

    def __init__(self, thread: LoopThread, inner: AsyncStep) -> None:
        self._thread, self._inner = thread, inner
        self.index = inner.index

    remaining = _blocking(AsyncStep.remaining)


class Run:
    __doc__ = AsyncRun.__doc__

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
        step = self._inner.step()
        entered = self._thread.run(step.__aenter__())
        try:
            yield Step(self._thread, entered)
        finally:
            self._thread.run(step.__aexit__(None, None, None))

    step.__doc__ = AsyncRun.step.__doc__
    call = _blocking(AsyncRun.call)
    exec = _blocking(AsyncRun.exec)
    upload = _blocking(AsyncRun.upload)
    download = _blocking(AsyncRun.download)
    snapshot = _blocking(AsyncRun.snapshot)
    restore = _blocking(AsyncRun.restore)
    diff = _blocking(AsyncRun.diff)
    tools = _blocking(AsyncRun.tools)
    get = _blocking(AsyncRun.get)
    jobs = _blocking(AsyncRun.jobs)
    output = _blocking(AsyncRun.output)
    wait = _blocking(AsyncRun.wait)
    cancel = _blocking(AsyncRun.cancel)
    interrupt = _blocking(AsyncRun.interrupt)
    stacks = _blocking(AsyncRun.stacks)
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
    __doc__ = AsyncClient.__doc__

    def __init__(self, redis_url: str | None = None, *, _role: Role = "agent", **settings: Any) -> None:
        self._inner = AsyncClient(redis_url, _role=_role, **settings)
        self._thread = LoopThread()
        self._thread.look_after(self._inner.close, self._inner.backend.flush)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._thread.stop(self._inner.close)

    close.__doc__ = AsyncClient.close.__doc__
    start_run = _blocking_run(AsyncClient.start_run)
    attach = _blocking_run(AsyncClient.attach)
    tools = _blocking(AsyncClient.tools)
    runs = _blocking(AsyncClient.runs)
    upload_folder = _blocking(AsyncClient.upload_folder)
    download_snapshot = _blocking(AsyncClient.download_snapshot)
    delete_snapshot = _blocking(AsyncClient.delete_snapshot)

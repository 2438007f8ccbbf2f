import asyncio
from contextlib import ExitStack

import pytest

from reprieve import AsyncRun, Budget
from reprieve.backends.http.run import HttpRun
from reprieve.backends.redis.run import RedisRun
from tests.adapters.frameworks import FRAMEWORKS


@pytest.fixture(autouse=True)
def _gated_commands_are_promoted_at_once(monkeypatch, backend):
    """A model cannot set a soft limit, and those of the shared worker are 30 s and up."""
    kind = HttpRun if backend == "http" else RedisRun
    call = kind.call

    async def impatient(self, tool, args, call_id, limits, **options):
        slow = "until [ -e" in str(args)
        return await call(self, tool, args, call_id, limits | ({"soft": 0.05} if slow else {}), **options)

    monkeypatch.setattr(kind, "call", impatient)


@pytest.fixture
def gate_opens_when_awaited(monkeypatch, tmp_path):
    """So that a gated job ends only if the adapter blocks for it."""
    completions = AsyncRun.completions

    async def opening(self, timeout=0):
        if timeout != 0:
            (tmp_path / "gate").touch()
        return await completions(self, timeout)

    monkeypatch.setattr(AsyncRun, "completions", opening)


@pytest.fixture
def start(client, tmp_path):
    with ExitStack() as runs:
        yield lambda **budget: runs.enter_context(client.start_run(tmp_path, budget=Budget(**budget)))


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return FRAMEWORKS[request.param]


@pytest.fixture(params=["blocking", "awaited", "streamed"])
def play_each_way(request, framework, shared):
    async def with_async_run(run, script, **options):
        async with shared.async_client() as client, await client.attach(run.id) as attached:
            return await getattr(framework, request.param)(attached, script, **options)

    if request.param == "blocking":
        return framework.blocking
    return lambda run, script, **options: asyncio.run(with_async_run(run, script, **options))


@pytest.fixture
def play(framework):
    return framework.blocking

"""A stack that lasts as long as one program needs it."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprieve.client.loop_thread import LoopThread
from reprieve.stack.running import running_stack
from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.unread import report_unread, unread_files

if TYPE_CHECKING:
    from reprieve.client.blocking import Client


def _load_client() -> None:
    """That takes half as long as loading the worker, so both load at once."""
    import_module("reprieve.client.blocking")
    import_module("reprieve_scheduler.dispatch.schema_checks")


@contextmanager
def private_stack(
    learning: Path | None = None, data: Path | None = None, /, **settings: Any
) -> Iterator[dict[str, Any]]:
    """Yields the settings for a client of it. Its latency samples are kept in `learning`, and all in `data`.

    A thread of this program looks after the stack, and its guardian ends it if the program is killed.
    """
    settings |= {"url": None, "redis_url": None, "redis_password": None}
    chosen = Settings(**settings)
    if "workspace_roots" not in chosen.model_fields_set:
        # Only this program can reach the stack, so its choice of workspace is the user's own.
        # The first root is where tenants' folders are made.
        chosen = Settings(**settings, workspace_roots=[".", "/"])
    report_unread(unread_files(Path.cwd()), chosen, sandboxed=chosen.sandbox.enabled)
    cleanup = AsyncExitStack()

    async def start() -> str:
        starting = running_stack(chosen, data=data, for_one_program=True, meanwhile=_load_client)
        stack = await cleanup.enter_async_context(starting)
        if learning:
            from reprieve.stack.learning import keeping_learning

            await cleanup.enter_async_context(keeping_learning(stack.settings, learning))
        assert stack.settings.redis_url
        return stack.settings.redis_url.get_secret_value()

    thread = LoopThread()
    try:
        yield settings | {"redis_url": thread.run(start())}
    finally:
        thread.stop(cleanup.aclose)


@contextmanager
def local(**settings: Any) -> Iterator["Client"]:
    """Return a context manager that starts a private Redis and a worker, and gives a Client of them.

    Leaving it stops both, and every job. Quick tools, `shell` and the rest each have `slots` of their own.

    settings: as for Client, and for the worker too.

    Raises SettingsError for a bad setting, or if neither redis-server nor valkey-server is on PATH.
    """
    with private_stack(**settings) as connection:
        from reprieve.client.blocking import Client

        with Client(**connection, _role="local") as client:
            try:
                yield client
            finally:
                # Once this Redis has gone, nothing could find their workspaces, or delete them.
                with suppress(ReprieveError):
                    for run in client.runs():
                        if run.owned and not run.parent:
                            client.attach(run.id).close()

"""One client, on standard input and output."""

import asyncio
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import uvloop
from mcp.server.stdio import stdio_server

from reprieve.client.async_client import AsyncClient, require_url_for_token
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.tools import Options, build_server
from reprieve.stack.lasting import lasting_stack
from reprieve.stack.private import private_stack
from reprieve.stack.running import stop_on_signal
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.tenancy import require_apart_from_settings
from reprieve_scheduler.errors import ReprieveError, Unreachable, UsageError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.stack_directory import find_socket, state_folder, url_of
from reprieve_scheduler.settings.unread import settings_files, unread_files

_FROM_THE_FOLDER = ("workspace_roots", "tenants", "tool_modules", "mcp_file")
"""Settings whose paths start from the worker's folder."""


class _Input(anyio.AsyncFile[str]):
    """The SDK's own reader cannot be interrupted, so with it TERM would wait for the client's next line."""

    async def readline(self) -> str:
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


def serve_stdio(options: Options, conversation: str | None) -> None:
    workspace = options.workspace
    caller = Caller("stdio", ids.new_id() if conversation is None else conversation)
    is_here = Path(workspace).is_dir()  # With a shared stack, it may exist only on the workers.
    unread = _enter_folder_of_settings(Path(workspace)) if is_here else []
    require_url_for_token(given := Settings())
    settings = {} if given.url or given.redis_url else _stack_around(Path(workspace))
    if settings is None and not is_here:
        raise UsageError(f"--workspace: {workspace} is not a folder")
    with ExitStack() as cleanup, suppress(asyncio.CancelledError):
        if settings is None:
            settings = cleanup.enter_context(_private_stack_for(Path(workspace).resolve(), conversation))
        uvloop.run(_serve(AsyncClient(**settings), options, caller, conversation is not None, unread))


def _enter_folder_of_settings(workspace: Path) -> list[Path]:
    """Returns the settings files that it leaves behind.

    The MCP client may have started us anywhere, so the workspace's settings come first. But sandboxed
    commands can write there, so they never replace settings that turn the sandbox on.
    """
    here = settings_files(Path.cwd())
    if here and (Settings().sandbox.enabled or not settings_files(workspace)):
        return []
    os.chdir(workspace)
    return [file for file in here if file.parent != Path.cwd()]


@contextmanager
def _private_stack_for(workspace: Path, conversation: str | None) -> Iterator[dict[str, Any]]:
    settings, state = Settings(), state_folder(workspace)
    if settings.sandbox.enabled:
        files, had_none = settings_files(Path.cwd()), state / "had-no-settings"
        # Before a worker loads anything that such a file names, since a command may have written it.
        if had_none.exists() and files and Path.cwd() == workspace:
            raise UsageError(
                f"--workspace: {workspace} holds Reprieve's settings ({files[0]}), which appeared after "
                f"commands ran there. If you wrote them yourself, delete {had_none}"
            )
        if settings.tool_modules or settings.mcp or settings.mcp_file or unread_files(Path.cwd()):
            try:
                require_apart_from_settings(settings, str(workspace))
            except UsageError as error:
                raise UsageError(f"--workspace: {error}") from None
        if Path.cwd() == workspace and not files and settings.model_fields_set.isdisjoint(_FROM_THE_FOLDER):
            # Variables alone turned the sandbox on. A worker's folder must be out of commands' reach.
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            had_none.touch()
            os.chdir(state)
    learning, kept_in = state / "learned.json", state / "conversations" / f"conversation-{conversation}"
    with lasting_stack(kept_in, learning) if conversation else private_stack(learning) as connection:
        yield connection


def _stack_around(workspace: Path) -> dict[str, Any] | None:
    """Settings for a stack started in or above the workspace. Any other stack would refuse it."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(Unreachable, OSError):
        probe.connect(path := find_socket(workspace.resolve()))
        return {"redis_url": url_of(path), "redis_password": None}
    return None


async def _serve(
    client: AsyncClient, options: Options, caller: Caller, named: bool, unread: list[Path]
) -> None:
    stop_on_signal()
    async with client:
        try:
            await client.backend.check_workspace(options.workspace, unread)
        except UsageError as error:
            raise UsageError(f"--workspace: {error}") from None
        conversations = Conversations(client.backend, options.workspace, linger=None)
        server = await build_server(client.backend, conversations, lambda _: caller, options)
        # This file is never closed: a read that was abandoned still holds its lock, so closing would hang.
        lines = open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
        try:
            async with stdio_server(_Input(lines)) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            # A conversation without a name cannot be continued, so close its run unless a job still runs.
            with suppress(ReprieveError):
                run = None if named else conversations.held.get(caller)
                if run and all(job.done for job in await run.jobs()):
                    await run.close()

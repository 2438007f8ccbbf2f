"""One client, on standard input and output."""

import asyncio
import os
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import anyio
import uvloop
from mcp.server.stdio import stdio_server

from reprieve.client.async_client import AsyncClient
from reprieve.mcp_server.conversations import Caller, Conversations
from reprieve.mcp_server.tools import Options, build_server
from reprieve.stack.private import private_stack
from reprieve.stack.running import stop_on_signal
from reprieve_scheduler import ids
from reprieve_scheduler.errors import ReprieveError, Unreachable, UsageError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.stack_directory import find_socket, state_folder, url_of


class _Input(anyio.AsyncFile[str]):
    """The SDK's own reader cannot be interrupted, so with it TERM would wait for the client's next line."""

    async def readline(self) -> str:
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


def serve_stdio(options: Options, conversation: str | None) -> None:
    workspace = options.workspace
    caller = Caller("stdio", ids.new_id() if conversation is None else conversation)
    is_here = Path(workspace).is_dir()  # With a shared stack, it may exist only on the workers.
    if is_here:
        # Settings are read from the current folder, and the MCP client may have started us anywhere.
        os.chdir(workspace)
    settings = {} if Settings().redis_url else _stack_around(Path(workspace))
    if settings is None and not is_here:
        raise UsageError(f"--workspace: {workspace} is not a folder")
    with ExitStack() as cleanup, suppress(asyncio.CancelledError):
        if settings is None:
            learning = state_folder(Path.cwd()) / "learned.json"
            settings = cleanup.enter_context(private_stack(learning))
        uvloop.run(_serve(AsyncClient(**settings), options, caller, conversation is not None))


def _stack_around(workspace: Path) -> dict[str, Any] | None:
    """Settings for a stack started in or above the workspace. Any other stack would refuse it."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(Unreachable, OSError):
        probe.connect(path := find_socket(workspace.resolve()))
        return {"redis_url": url_of(path), "redis_password": None}
    return None


async def _serve(client: AsyncClient, options: Options, caller: Caller, named: bool) -> None:
    stop_on_signal()
    async with client:
        conversations = Conversations(client, options.workspace, linger=None)
        server = await build_server(client, conversations, lambda _: caller, options)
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

"""`reprieve mcp`."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from reprieve.cli.conventions import seconds
from reprieve_scheduler.errors import UsageError, missing_extra
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.mcp.definitions import INSIDE_WORKER

app = typer.Typer()


@app.command()
def mcp(
    http: Annotated[bool, typer.Option("--http", help="Serve HTTP. Needs a bearer token.")] = False,
    workspace: Annotated[Path, typer.Option(help="The folder that tools work in.")] = Path(),
    max_wait: Annotated[
        str, typer.Option(metavar="DURATION", help="The longest that a request waits for a call or job.")
    ] = "50s",
    tools: Annotated[
        str,
        typer.Option(
            metavar="NAMES", help="The tools to offer, such as 'shell,git_*'. Job tools always are."
        ),
    ] = "*",
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Over stdio: keep one run across restarts.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="With --http. Default: 8765.")] = None,
    address: Annotated[str | None, typer.Option(help="With --http. Default: 127.0.0.1.")] = None,
) -> None:
    """Serve the tools over MCP. Over stdio, starts a private stack if none is running."""
    if not find_spec("mcp"):
        raise UsageError(missing_extra("the MCP server", "mcp"))
    if INSIDE_WORKER in os.environ:
        raise UsageError("a worker cannot serve `reprieve mcp` as one of its MCP servers: remove that entry")
    if http and conversation is not None:
        raise UsageError("--conversation is for stdio: over HTTP, add ?conversation=NAME to the URL")
    if not http and (port or address):
        raise UsageError("--port and --address need --http")
    longest = seconds("--max-wait", max_wait)
    if not longest:
        raise UsageError("--max-wait must be above 0")
    if not (chosen := tools.replace(",", " ").split()):
        raise UsageError("--tools needs a name or a glob, such as 'shell,git_*'")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    from reprieve.mcp_server.tools import Options

    # A client's settings file has no shell to expand ~.
    folder = os.path.normpath(workspace.expanduser().absolute())
    # A server far away may have no such folder, and then uses the token's own.
    options = Options("." if workspace == Path() and Settings().url else folder, longest, chosen)
    if http:
        from reprieve.mcp_server.http import serve_http

        uvloop.run(serve_http(options, address or "127.0.0.1", port or 8765))
    else:
        from reprieve.mcp_server.stdio import serve_stdio

        serve_stdio(options, conversation)

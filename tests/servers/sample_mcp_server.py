"""An MCP server for the workers to talk to: over stdio, or over HTTP on the port given."""

import asyncio
import os
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("sample", log_level="CRITICAL")
notes = []


@server.tool()
def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


@server.tool()
def about() -> dict[str, str]:
    return {"pid": str(os.getpid()), "cwd": str(Path.cwd()), "key": os.environ.get("SAMPLE_KEY", "")}


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "")


@server.tool()
def remember(note: str) -> str:
    notes.append(note)
    return " ".join(notes)


@server.tool()
async def grow(name: str, context: Context) -> None:
    server.add_tool(search, name=name)
    await context.notify_tools_changed()


@server.tool()
def picture(size: int = 4) -> Image:
    return Image(data=b"x" * size, format="png")


@server.tool()
async def until_file(path: str, context: Context) -> str:
    await context.report_progress(1, 2, "halfway")
    try:
        while not Path(path).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        Path(f"{path}.cancelled").touch()
        raise
    return "opened"


@server.tool()
async def misbehave(how: str, context: Context) -> str:
    if how == "exit":
        print("giving up", file=sys.stderr, flush=True)
        os._exit(7)
    if how == "block":
        await context.report_progress(0, None, "blocking")
        await asyncio.sleep(0.2)
        time.sleep(600)
    raise ToolError("no such issue")


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
    else:
        print("a banner that is not JSON", flush=True)
        server.run()

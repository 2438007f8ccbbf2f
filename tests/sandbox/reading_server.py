"""An MCP server or a language server. It answers with the file that `wanted` in its folder leads to."""

import ctypes
import json
import struct
import sys
from pathlib import Path

is_lsp = sys.argv[1] == "lsp"
# As Chromium does, it drops any capability that might have kept it from sight.
ctypes.CDLL(None).capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24))


def read():
    try:
        return Path("wanted").read_text()
    except OSError as error:
        return error.strerror


def requests():
    while line := sys.stdin.buffer.readline():
        if is_lsp:
            sys.stdin.buffer.readline()
            line = sys.stdin.buffer.read(int(line.split()[1]))
        yield json.loads(line)


for request in requests():
    about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "reader", "version": "1"}}
    results = {
        "initialize": about | {"capabilities": {"tools": {}, "hoverProvider": True}},
        "tools/list": {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": read()}]},
        "textDocument/hover": {"contents": read()},
    }
    if "id" in request:
        result = results.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        text = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})
        print(f"Content-Length: {len(text)}\r\n\r\n{text}" if is_lsp else f"{text}\n", end="", flush=True)

"""A server of an older protocol revision that counts its calls. Without the SDK, it starts at once."""

import json
import os
import sys
from pathlib import Path

count = 0
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] == "initialize":
        about = {"serverInfo": {"name": "counter", "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        count += 1
        facts = {"count": count, "pid": os.getpid(), "cwd": str(Path.cwd())}
        reply = {"result": {"content": [], "structuredContent": facts}}
        if request["params"].get("arguments", {}).get("sloppy"):
            print("a log line with no end", end="")
            reply = {"result": {"content": [{"type": "text", "text": "half \ud83d"}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

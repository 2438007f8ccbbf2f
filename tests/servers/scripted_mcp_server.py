"""An MCP server that writes whatever each call tells it to. Tests also serve `answer` over HTTP."""

import json
import sys

pages = {None: {"tools": ["say"]}}


def answer(request):
    """The text to send back. In a call's `raw`, @ID stands for the request's id."""
    params, reply = request.get("params") or {}, {"error": {"code": -32601, "message": "no such method"}}
    if request.get("method") == "initialize":
        about = {"serverInfo": {"name": "scripted", "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif request.get("method") == "tools/list" and (page := pages.get(params.get("cursor"))):
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in page["tools"]]
        reply = {"result": page | {"tools": tools}}
    elif request.get("method") == "tools/call":
        pages.update(params["arguments"].get("pages", []))
        return params["arguments"]["raw"].replace("@ID", json.dumps(request["id"]))
    # Like many hand-made servers, it also answers notifications.
    return json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply})


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "method" in request and ("id" in request or "--silent-on-notifications" not in sys.argv):
            print(answer(request), flush=True)

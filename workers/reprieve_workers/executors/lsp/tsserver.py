"""Asks typescript-language-server for diagnostics, which it otherwise pushes in parts, with no end marked."""

from typing import Any

from reprieve_workers.executors.lsp.connection import Connection

_COMMAND = "typescript.tsserverRequest"
_CHECKS = ("syntacticDiagnosticsSync", "semanticDiagnosticsSync", "suggestionDiagnosticsSync")
_SEVERITIES = {"warning": 2, "message": 3, "suggestion": 4}


def is_behind(connection: Connection) -> bool:
    return _COMMAND in (connection.capability("executeCommandProvider", "commands") or ())


async def diagnostics(connection: Connection, uri: str) -> list[dict[str, Any]]:
    found = []
    for check in _CHECKS:
        params = {"command": _COMMAND, "arguments": [check, {"file": uri}]}
        found += (await connection.request("workspace/executeCommand", params))["body"]
    return [
        {
            "range": {"start": {"line": each["start"]["line"] - 1, "character": each["start"]["offset"] - 1}},
            "severity": _SEVERITIES.get(each["category"], 1),
            "message": each["text"],
            "code": each.get("code"),
        }
        for each in found
    ]

"""Calls that only a program makes. No model is offered one, or told of one."""

_PREFIX = "run."  # As in ledger/lua/lib/needs.lua.
EXEC, UPLOAD, DOWNLOAD = "run.exec", "run.upload", "run.download"
OPEN, SNAPSHOT, RESTORE, DIFF = "run.open", "run.snapshot", "run.restore", "run.diff"

GRANTED_BY = {
    EXEC: ("shell",),
    **dict.fromkeys((UPLOAD, RESTORE), ("shell", "write_file")),
    **dict.fromkeys((DOWNLOAD, SNAPSHOT, DIFF), ("shell", "read_file")),
}
"""A tenant needs one of these tools, which can do as much."""


def is_for_programs(tool: str) -> bool:
    return tool.startswith(_PREFIX)

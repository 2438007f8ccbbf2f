"""Assembles each Lua script with the key table and the shared library."""

import hashlib
import re
from functools import cache
from importlib.resources import files

from reprieve_scheduler.ledger import keys

_LIBRARY = ("records", "celery", "clocks", "journal", "lanes", "learning", "transitions", "endings")
_BLOCK_START = re.compile(r"^(?=local |if )", re.MULTILINE)
_EPILOGUE = """
local answer = main()
publish_task_events(input.db)
return {answer and tostring(answer) or 'null', unpack(logged_events, 1, math.min(#logged_events, 5000))}
"""


def _read(name: str) -> str:
    return (files("reprieve_scheduler.ledger") / "lua" / f"{name}.lua").read_text(encoding="utf-8")


def _needed_by(body: str) -> str:
    """The library without functions that `body` never reaches: Redis builds each anew on every run."""
    kept = []
    for block in reversed(_BLOCK_START.split("".join(_read(f"lib/{part}") for part in _LIBRARY))):
        function = re.match(r"local function (\w+)", block)
        if not function or re.search(rf"(?<![\w.'])\b{function[1]}\(", body):
            kept.append(block)
            body += block
    return "".join(reversed(kept))


@cache
def script(name: str) -> tuple[str, str]:
    """The script's SHA-1 and its source."""
    body = f"local function main()\n{_read(name)}end{_EPILOGUE}"
    code = _needed_by(body) + body
    source = keys.as_lua(code) + code
    return hashlib.sha1(source.encode()).hexdigest(), source

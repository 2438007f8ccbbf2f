"""Assembles each Lua script with the key table and the shared library."""

import hashlib
from functools import cache
from importlib.resources import files

from reprieve_scheduler import keys

_LIBRARY = ("records", "celery", "clocks", "journal", "lanes", "learning", "transitions", "endings")
_EPILOGUE = """
local answer = main()
publish_task_events(input.db)
return {answer and tostring(answer) or 'null', unpack(logged_events, 1, math.min(#logged_events, 5000))}
"""


def _read(name: str) -> str:
    return (files("reprieve_scheduler") / "lua" / f"{name}.lua").read_text(encoding="utf-8")


@cache
def script(name: str) -> tuple[str, str]:
    """The script's SHA-1 and its source."""
    library = "".join(_read(f"lib/{part}") for part in _LIBRARY)
    source = f"{keys.as_lua()}{library}local function main()\n{_read(name)}end{_EPILOGUE}"
    return hashlib.sha1(source.encode()).hexdigest(), source

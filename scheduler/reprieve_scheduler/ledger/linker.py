"""Makes each file in lua/ a whole script, with what it uses of lua/lib/ and of keys.py.

A library holds only definitions, each of which starts a line with `local`. Every file may use them all.

Redis runs a script from its first line every time, and defining all the functions that it might need would
cost more than most of its work. So a call such as `save_run(run)` becomes `lib[7](run)`, and the table `lib`
defines a function when it is first asked for it. Keys' names are written out where they are used.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from reprieve_scheduler.ledger import keys

FRAME = "lib/frame"
STRING = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
CALL = re.compile(rf"{STRING}|(?<![\w.:])(\w+)\(")
_COMMENT = re.compile(rf"({STRING})|--.*")
_KEY = re.compile(r"(?<![\w.])(key|field)\.(\w+)(?:\(((?:[^()]|\([^()]*\))*)\))?")
_DEFINITION = re.compile(r"^local (?:function (\w+)|([\w, ]+))(.*(?:\n(?!local ).*)*)", re.MULTILINE)
_CONSTANTS = f"""
local FORMAT, FRONT, BACK = {keys.FORMAT}, '{keys.FRONT_LANE}', '{keys.BACK_LANE}'
local LATENCY_BUCKETS = {{{", ".join(map(str, keys.LATENCY_BUCKETS))}}}
"""


@cache
def sources() -> dict[str, str]:
    """All are read at once. Later there may be no descriptor to spare, or a newer release in their place."""
    folder = files("reprieve_scheduler.ledger") / "lua"
    return {
        prefix + file.name.removesuffix(".lua"): file.read_text(encoding="utf-8")
        for prefix, place in (("", folder), ("lib/", folder / "lib"))
        for file in sorted(place.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".lua")
    }


@cache
def definitions() -> tuple[dict[str, str], dict[str, str]]:
    """The libraries' functions and their values, by name. One statement may define several values."""
    libraries = [text for name, text in sources().items() if name.startswith("lib/") and name != FRAME]
    found = list(_DEFINITION.finditer(_CONSTANTS + "".join(libraries)))
    return (
        {each[1]: f"function{each[3]}" for each in found if each[1]},
        {name: each[0] for each in found if each[2] for name in each[2].strip().split(", ")},
    )


@cache
def assemble(name: str, when_full: bool = False) -> tuple[str, str]:
    """The script's SHA-1 and its source."""
    functions, values = definitions()
    called: list[str] = []

    def by_number(call: re.Match[str]) -> str:
        if call[1] not in functions:
            return call[0]
        if call[1] not in called:
            called.append(call[1])
        return f"lib[{called.index(call[1]) + 1}]("

    script = f"local function main(input, ARGV)\n{sources()[name]}end\n{sources()[FRAME]}"
    script = CALL.sub(by_number, _plain(script))
    bodies = [CALL.sub(by_number, _plain(functions[each])) for each in called]  # `called` grows meanwhile.
    code = f"""local lib = {{{"nil, " * len(bodies)}}}
local function define(n)\n{"".join(_choice(bodies, 0))}end
setmetatable(lib, {{__index = function(_, n) lib[n] = define(n) return lib[n] end}})
{script}"""
    words = set(re.findall(r"\w+", code))
    for value in reversed(dict.fromkeys(values.values())):
        if any(values[word] == value for word in words.intersection(values)):
            code = f"{_plain(value)}\n{code}"
            words.update(re.findall(r"\w+", _plain(value)))
    if when_full:
        # A full Redis still allows a deletion, and never stops a script that has begun to write.
        code = f"redis.call('DEL', '{keys.key('nothing')}')\n{code}"
    return hashlib.sha1(code.encode()).hexdigest(), code


def _choice(bodies: list[str], before: int) -> Iterator[str]:
    """A binary search for function `n`."""
    if half := len(bodies) // 2:
        yield f"if n <= {before + half} then\n"
        yield from _choice(bodies[:half], before)
        yield "else\n"
        yield from _choice(bodies[half:], before + half)
        yield "end\n"
    else:
        yield f"return {bodies[0]}\n"


@cache
def _plain(code: str) -> str:
    """Without comments, and with keys' names written out."""

    def written_out(use: re.Match[str]) -> str:
        template = (keys.TEMPLATES if use[1] == "key" else keys.FIELDS)[use[2]]
        parts = use[3].split(", ") if use[3] else []
        return f"('{template}')".replace("%s", "' .. (%s) .. '") % tuple(parts)

    return _KEY.sub(written_out, _COMMENT.sub(r"\1", code)).replace(" .. '')", ")").replace("('' .. ", "(")

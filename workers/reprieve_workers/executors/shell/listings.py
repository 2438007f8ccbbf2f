"""Reads what bash's `declare`, `alias` and `ulimit` print, in time that grows only with its length."""

import os
import re
from itertools import islice, pairwise

Declarations = dict[str, tuple[str, str]]
"""Each variable's attributes, and its `=value` as bash quotes it."""

# The rest of a command that bash printed. A line break inside quotes does not end it.
_REST = r"""(?:[^\n"'$\\]++|"(?:[^"\\]++|\\.)*+"|\$'(?:[^'\\]++|\\.)*+'|'[^']*+'|\\.|\$)*+"""
_OR_ALL_THE_REST = "|(?s:.++)"
_DECLARATION = re.compile(rf"declare -(\S++) ([^=\n]++)({_REST})\n{_OR_ALL_THE_REST}", re.DOTALL)
_ALIAS = re.compile(rf"(?:alias )?(?:-- )?([^=\n]++)({_REST})\n{_OR_ALL_THE_REST}", re.DOTALL)
_LISTED = re.compile(rf"declare -(\w++) (.++)\n{_OR_ALL_THE_REST}")
_HEADER = re.compile(r"^(?:function )?(\S++) \(\) \n\{ $", re.MULTILINE)
_LIMIT = re.compile(r"-([a-zA-Z])\) (\d{1,20}|unlimited)\n")
_LONGEST_LIMITS = 4096


class Unreadable(Exception):
    """It has too many entries, or bash did not print it."""


def _entries(pattern: re.Pattern[str], text: str, most: int) -> list[tuple[str, ...]]:
    parts, step = pattern.split(text, most), pattern.groups + 1
    if parts[-1] or None in parts:
        raise Unreadable
    return list(zip(*(parts[group::step] for group in range(1, step)), strict=True))


def declarations(text: str, most: int) -> Declarations:
    return {name: (flags, value) for flags, name, value in _entries(_DECLARATION, text, most)}


def exported_value(flags: str, quoted: str) -> str | None:
    """What a program finds in its environment. An array is never there."""
    if "x" not in flags:
        return None
    # NUL is in no value, so it can stand for an escaped backslash meanwhile.
    if quoted.startswith('="'):
        return quoted[2:-1].replace("\\\\", "\0").replace("\\", "").replace("\0", "\\")
    if not quoted.startswith("=$'"):
        return None
    escaped = quoted[3:-1].replace("\\\\", "\0").replace("\\E", "\x1b").replace("\0", "\\\\")
    try:
        return os.fsdecode(os.fsencode(escaped).decode("unicode_escape").encode("latin-1"))
    except UnicodeError as error:
        raise Unreadable from error


def aliases(text: str, most: int) -> dict[str, str]:
    return {name: f"alias -- {name}{rest}" for name, rest in _entries(_ALIAS, text, most)}


def functions(listing: str, definitions: str, most: int) -> dict[str, str]:
    """Cuts the definitions at each one's header. Asking bash for them one by one is far slower."""
    listed = _entries(_LISTED, listing, most)
    headers = islice(_HEADER.finditer(definitions), 2 * most)
    starts = [next((header.start() for header in headers if header[1] == name), -1) for _, name in listed]
    if -1 in starts:
        raise Unreadable
    return {
        name: definitions[start:end].removesuffix(f"declare -{flags} {name}\n")
        + f"builtin export -f -- {name}\n" * ("x" in flags)
        for (flags, name), (start, end) in zip(listed, pairwise([*starts, len(definitions)]), strict=True)
    }


def limits(text: str, in_posix_mode: bool = False) -> dict[str, str]:
    """By `ulimit`'s letter. In POSIX mode it counts a file's size in half kilobytes."""
    return {
        letter: str(int(value) // 2) if in_posix_mode and letter in "cf" and value.isdigit() else value
        for letter, value in _LIMIT.findall(text, 0, _LONGEST_LIMITS)
    }

"""Reads the state that bash saved, and finds what the command changed.

Only what differs from the command's start is kept, so that commands running side by side keep each
other's changes. The records, each ended by NUL, are:

    `declare -p` before the command
    the directory
    NAME=value for each exported variable, then an empty record
    `declare -p`, `alias -p`, `declare -F` and `declare -f`
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import BinaryIO

from reprieve_workers.executors.shell import state as fields
from reprieve_workers.executors.shell.state import ALIAS, EXPORTED, FUNCTION, OPTION, VARIABLE, State, named
from reprieve_workers.executors.shell.wrapper import OWN_PREFIX

_LARGEST_READ = 8 * 2**20
_MOST_NAMED = 5
_NEVER_EXPORTED = ("_", "PWD", "SHLVL")
# Bash changes these by itself, or they belong to one process. IFS is here because a command that is
# stopped inside a function, or in `IFS=, read`, would save a value that was meant to be temporary.
_BASH_OWN = re.compile(
    rf"{OWN_PREFIX}.*|BASH(OPTS|PID|_(ALIASES|ARG[CV]0?|CMDS|COMMAND|LINENO|MONOSECONDS|REMATCH|SOURCE"
    r"|SUBSHELL|TRAPSIG|XTRACEFD))|_|COLUMNS|COPROC(_PID)?|DIRSTACK|EPOCH(REALTIME|SECONDS)|FUNCNAME|GROUPS|HISTCMD"
    r"|IFS|LINENO|LINES|OPTARG|OPTIND|PIPESTATUS|POSIXLY_CORRECT|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)
# The rest of a command that bash printed. A line break inside quotes does not end it.
_REST = r"""(?:[^\n"'$\\]++|"(?:[^"\\]++|\\.)*+"|\$'(?:[^'\\]++|\\.)*+'|'[^']*+'|\\.|\$)*+"""
_DECLARATION = re.compile(rf"declare -(\S+) ([^=\n]+)({_REST})\n", re.DOTALL)
_ALIAS = re.compile(rf"alias (?:-- )?([^=\n]+)({_REST})\n", re.DOTALL)
_HEADER = re.compile(r"^(?:function )?(\S+) \(\) \n\{ $", re.MULTILINE)


def read_changes(
    file: BinaryIO, state: State, cwd: str | None, env: dict[str, str]
) -> tuple[State, str | None]:
    """The fields that differ from `state`, `cwd` and `env`, and a sentence on anything that was not kept."""
    *whole, unfinished = os.fsdecode(file.read(_LARGEST_READ)).split("\0")
    if len(whole) == 1 and not unfinished:
        return {}, None  # It ended in `exec`, or was killed.
    changes: State = {}
    records, lost = iter(whole), "Its directory, variables, functions and aliases"
    try:
        before, new_cwd = next(records), next(records)
        if new_cwd.startswith("/") and new_cwd != cwd:
            changes |= fields.with_cwd(new_cwd)
        lost = "Its variables, functions and aliases"
        exported = dict(entry.partition("=")[::2] for entry in _until_empty(records))
        changes |= _exported_changes(env, exported)
        lost = "Its functions, aliases and unexported variables"
        after, aliases = next(records), next(records)
        functions = _functions(next(records), next(records))
    except StopIteration:
        note = f"{lost} were not kept: they are too large, or there was no room to save them."
        return changes, " ".join(filter(None, [note, _too_large(fields.trim(state, changes))]))
    changes |= _variable_changes(before, after, exported)
    changes |= _differences(
        ALIAS, named(state, ALIAS), {name: f"alias -- {name}{rest}" for name, rest in _ALIAS.findall(aliases)}
    )
    changes |= _differences(FUNCTION, named(state, FUNCTION), functions)
    return changes, _too_large(fields.trim(state, changes))


def _until_empty(records: Iterator[str]) -> list[str]:
    """Raises StopIteration if the empty record is missing."""
    found = []
    while record := next(records):
        found.append(record)
    return found


def _differences(prefix: str, before: Mapping[str, object], after: Mapping[str, object]) -> State:
    return {
        prefix + name: json.dumps(after.get(name))
        for name in before.keys() | after.keys()
        if before.get(name) != after.get(name)
    }


def _exported_changes(before: dict[str, str], after: dict[str, str]) -> State:
    return {
        field: value
        for field, value in _differences(EXPORTED, before, after).items()
        if (name := field.removeprefix(EXPORTED)) not in _NEVER_EXPORTED and not name.startswith(OWN_PREFIX)
    }


def _variable_changes(before_text: str, after_text: str, exported: dict[str, str]) -> State:
    before, after = _declarations(before_text), _declarations(after_text)
    changes = _differences(OPTION, _options(before), _options(after))
    # An option that was turned off is stored as off, since some are on by default.
    changes = {field: json.dumps(value != fields.NULL) for field, value in changes.items()}
    for name in before.keys() | after.keys():
        if before.get(name) == after.get(name) or _BASH_OWN.fullmatch(name):
            continue
        flags, value = after.get(name, ("", ""))
        # A run has no way to start a new shell, so nothing stays read-only for ever.
        flags = flags.replace("r", "") or "-"
        needs_declaring = name in after and not (flags == "x" and name in exported)
        changes[VARIABLE + name] = json.dumps(f"declare -{flags} {name}{value}" if needs_declaring else None)
        changes[EXPORTED + name] = json.dumps(exported.get(name))
    return changes


def _declarations(text: str) -> dict[str, tuple[str, str]]:
    """Each variable's attributes, and its `=value` as bash quotes it."""
    return {name: (flags, value) for flags, name, value in _DECLARATION.findall(text)}


def _options(declarations: dict[str, tuple[str, str]]) -> dict[str, bool]:
    return dict.fromkeys(re.findall(r"\w+", declarations.get("BASHOPTS", ("", ""))[1]), True)


def _functions(listing: str, definitions: str) -> dict[str, str]:
    """Cuts the definitions at each one's header. Asking bash for them one by one is far slower."""
    listed = re.findall(r"^declare -(\w+) (.+)$", listing, re.MULTILINE)
    headers = _HEADER.finditer(definitions)
    starts = [next(header.start() for header in headers if header[1] == name) for _, name in listed]
    return {
        name: definitions[start:end].removesuffix(f"declare -{flags} {name}\n")
        for (flags, name), (start, end) in zip(listed, pairwise([*starts, len(definitions)]), strict=True)
        if "x" not in flags and not name.startswith(OWN_PREFIX)
    }


def _too_large(names: list[str]) -> str | None:
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return (
        f"Not kept for the next command: {', '.join(names[:_MOST_NAMED])}{more}. Functions, aliases and "
        f"unexported variables may take {fields.LARGEST >> 20} MiB in all, and exported ones "
        f"{fields.LARGEST_EXPORTED >> 20} MiB, under {fields.MOST_NAMES:,} names; keep large values in files."
    )

"""Reads the state that bash saved, and finds what the command changed.

Only what differs from the command's start is kept, so that commands running side by side keep each
other's changes. The records, each ended by NUL, are:

    before the command   `declare -Fx` and `-fx`; `umask`, `ulimit -Sa` and `-Ha`; `trap -p`; `declare -p`
    after it             the `set` options; the directory, the `pushd` stack and an empty record;
                         `umask`, `ulimit -Sa` and `-Ha`; `declare -px` and `-p`; `alias -p`;
                         `declare -F` and `-f`
    if it ran to its end `trap -p`; the number of arguments
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import StringIO

from reprieve_workers.executors.shell import listings
from reprieve_workers.executors.shell import state as fields
from reprieve_workers.executors.shell.listings import Declarations, Unreadable
from reprieve_workers.executors.shell.state import State, named
from reprieve_workers.executors.shell.wrapper import OWN_PREFIX

LARGEST_READ = 8 * 2**20
_MOST_READ = 5 * fields.MOST_NAMES
"""Of each kind of name, beside the worker's own variables."""
_CARRIED_OPTIONS = {"allexport", "braceexpand", "noclobber", "noglob", "physical", "pipefail"}
_OPTIONS_AT_START = {"braceexpand", "hashall", "interactive-comments"}
_SHOPTS_OF_POSIX_MODE = {"inherit_errexit", "shift_verbose"}
_SET_IF_MISSING = {"HOSTNAME", "HOSTTYPE", "MACHTYPE", "OSTYPE", "PATH", "PS4", "SHELL", "TERM"}
# Bash changes these by itself, or they belong to one process. A changed IFS would break later
# commands in ways that nobody would trace to it.
_BASH_OWN = re.compile(
    rf"{OWN_PREFIX}.*|BASH(OPTS|PID|_(ALIASES|ARG[CV]0?|CMDS|COMMAND|LINENO|MONOSECONDS|REMATCH|SOURCE"
    r"|SUBSHELL|TRAPSIG|XTRACEFD))|_|COPROC(_PID)?|DIRSTACK|EPOCH(REALTIME|SECONDS)|FUNCNAME|GROUPS|HISTCMD"
    r"|IFS|LINENO|OPTARG|OPTIND|PIPESTATUS|POSIXLY_CORRECT|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)
_BASH_OWN_UNLESS_EXPORTED = {"COLUMNS", "LINES"}
_UNSET = ("", "")


@dataclass
class Saved:
    changes: State = field(default_factory=dict)
    lost: str | None = "Its changes to the directory, variables, functions and settings"
    """What was not saved, as the start of a sentence."""
    began: bool = False
    """Whether bash got as far as to start saving."""
    passing: list[str] = field(default_factory=list)
    """What the command left set that cannot carry over."""


def read_saved(data: bytes, state: State, cwd: str | None, env: dict[str, str]) -> Saved:
    """How the shell differs from the `state`, `cwd` and `env` that it started with."""
    reading = _Reading(os.fsdecode(data), state, env)
    with suppress(Unreadable):
        reading.read(cwd)
    return reading.saved


class _Reading:
    def __init__(self, text: str, state: State, env: dict[str, str]) -> None:
        self._text, self._at, self._state = text, 0, state
        self._most_variables = len(env) + _MOST_READ
        self.saved = Saved()

    def read(self, cwd: str | None) -> None:
        """Raises Unreadable at the first record that is missing, and keeps what came before it."""
        saved, changes = self.saved, self.saved.changes
        inherited = listings.functions(self._next(), self._next(), _MOST_READ)
        limits, traps, variables = [self._next() for _ in range(3)], self._next(), self._next()
        saved.began = self._at < len(self._text)
        options = set(self._next().split(":", 100))
        changes |= self._option_changes(options) | self._directory_changes(cwd)
        changes |= _limit_changes(limits, [self._next() for _ in range(3)], "posix" in options)
        saved.passing += sorted(f"set -o {each}" for each in options - _OPTIONS_AT_START - _CARRIED_OPTIONS)

        saved.lost = "Its variables, functions and aliases"
        before = listings.declarations(variables, self._most_variables)
        exported = self._next()
        try:
            after = _globals(listings.declarations(self._next(), self._most_variables), before)
        except Unreadable:
            # One huge variable should not cost the others, which programs need.
            was_exported = {name: each for name, each in before.items() if "x" in each[0]}
            after = _globals(listings.declarations(exported, self._most_variables), was_exported)
            changes |= _variable_changes(was_exported, after)
            saved.lost = "Its functions, aliases and unexported variables"
            raise
        changes |= _variable_changes(before, after) | _shopt_changes(before, after, "posix" in options)
        saved.passing += _passing_variables(before, after)

        saved.lost = "Its functions and aliases"
        aliases = listings.aliases(self._next(), _MOST_READ)
        changes |= _differences(fields.ALIAS, named(self._state, fields.ALIAS), aliases)
        changes |= self._function_changes(inherited)
        saved.lost = None
        saved.passing += ["trap"] * (_own_traps(self._next()) != _own_traps(traps))
        saved.passing += ["set --"] * (self._next() != "0\n")

    def _next(self) -> str:
        if (end := self._text.find("\0", self._at)) < 0:
            raise Unreadable
        record, self._at = self._text[self._at : end], end + 1
        return record

    def _option_changes(self, options: set[str]) -> State:
        before = dict.fromkeys(_OPTIONS_AT_START, True) | named(self._state, fields.SET_OPTION)
        changed = (name for name in _CARRIED_OPTIONS if before.get(name, False) != (name in options))
        return {fields.SET_OPTION + name: json.dumps(name in options) for name in changed}

    def _directory_changes(self, cwd: str | None) -> State:
        new_cwd, stack = self._next(), StringIO()
        for _ in range(_MOST_READ):
            if not (directory := self._next()):
                after = {"": stack.getvalue() or None}
                changes = _differences(fields.STACK, named(self._state, fields.STACK), after)
                return changes | (fields.with_cwd(new_cwd) if new_cwd[:1] == "/" and new_cwd != cwd else {})
            stack.write(directory + "\0")
        raise Unreadable

    def _function_changes(self, inherited: dict[str, str]) -> State:
        functions = listings.functions(self._next(), self._next(), _MOST_READ)
        after = {
            name: definition
            for name, definition in functions.items()
            if not (name in ("exit", f"{OWN_PREFIX}_save") and OWN_PREFIX in definition)
        }
        before = inherited | named(self._state, fields.FUNCTION)
        changes = _differences(fields.FUNCTION, before, after)
        for name in inherited:
            if fields.FUNCTION + name in changes:
                changes[f"{fields.EXPORTED}BASH_FUNC_{name}%%"] = fields.NULL
        return changes


def _differences(prefix: str, before: Mapping[str, object], after: Mapping[str, object]) -> State:
    return {
        prefix + name: json.dumps(after.get(name))
        for name in before.keys() | after.keys()
        if before.get(name) != after.get(name)
    }


def _limit_changes(before: list[str], after: list[str], in_posix_mode: bool) -> State:
    """Each list holds the umask, the soft limits and the hard ones."""
    if before == after:
        return {}

    def pairs(soft: str, hard: str, in_posix_mode: bool) -> dict[str, str]:
        softs, hards = listings.limits(soft, in_posix_mode), listings.limits(hard, in_posix_mode)
        return {letter: f"{softs[letter]} {hards[letter]}" for letter in softs.keys() & hards.keys()}

    changes = _differences(
        fields.LIMIT, pairs(before[1], before[2], False), pairs(after[1], after[2], in_posix_mode)
    )
    if after[0] != before[0] and re.fullmatch(r"[0-7]{4}\n", after[0]):
        changes[fields.UMASK] = json.dumps(after[0].strip())
    return changes


def _globals(after: Declarations, before: Declarations) -> Declarations:
    """Undoes the marks of a command that ended inside a function. What has none is local."""
    if "t" not in after.get("SHLVL", _UNSET)[0]:
        return after
    found = {}
    for name, (flags, value) in after.items():
        unmarked = (flags.replace("t", "").replace("r", "") or "-", value)
        if "t" not in flags and name in before:
            found[name] = before[name]
        elif ("t" in flags and value) or ("x" in flags and not value):  # Marking alone declares a variable.
            was = before.get(name, _UNSET)
            found[name] = was if (was[0].replace("r", "") or "-", was[1]) == unmarked else unmarked
    return found


def _variable_changes(before: Declarations, after: Declarations) -> State:
    changes = {}
    for name in {name for name, _ in before.items() ^ after.items()}:
        was, (flags, value) = before.get(name, _UNSET), after.get(name, _UNSET)
        if _BASH_OWN.fullmatch(name):
            continue
        if name in _BASH_OWN_UNLESS_EXPORTED and "x" not in was[0] + flags:
            continue
        exported = listings.exported_value(flags, value)
        # A run has no way to start a new shell, so nothing stays read-only for ever.
        flags = flags.replace("r", "") or "-"
        if name not in after:
            command = f"unset -v {name}" if name in _SET_IF_MISSING else None
        else:
            command = None if flags == "x" and exported is not None else f"declare -{flags} {name}{value}"
        changes[fields.VARIABLE + name] = json.dumps(command)
        changes[fields.EXPORTED + name] = json.dumps(exported)
    return changes


def _shopt_changes(before: Declarations, after: Declarations, in_posix_mode: bool) -> State:
    was, now = (set(each.get("BASHOPTS", _UNSET)[1].strip('="').split(":", 100)) for each in (before, after))
    changed = (was ^ now) - (_SHOPTS_OF_POSIX_MODE if in_posix_mode else set())
    return {fields.OPTION + name: json.dumps(name in now) for name in changed if name.isidentifier()}


def _passing_variables(before: Declarations, after: Declarations) -> list[str]:
    new = after.items() - before.items()
    is_locked = any("r" in flags and "r" not in before.get(name, _UNSET)[0] for name, (flags, _) in new)
    return ["IFS"] * (before.get("IFS") != after.get("IFS")) + ["readonly"] * is_locked


def _own_traps(listing: str) -> list[str]:
    """In POSIX mode the signals that have no trap are listed too."""
    lines = listing.split("\n", 200)
    return [line for line in lines if line and OWN_PREFIX not in line and not line.startswith("trap -- - ")]

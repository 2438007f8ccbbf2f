"""A run's shell state as the ledger stores it: a hash with a JSON value for each field.

    cwd          the directory, or null for the workspace
    env:NAME     an exported variable's value, or null if it is not exported
    var:NAME     the `declare` command of a variable that is not exported, or is more than plain text
    fn:NAME      the definition of a function
    alias:NAME   the `alias` command of an alias
    shopt:NAME   whether a `shopt` option is on
    set:NAME     whether a `set -o` option is on
    ulimit:X     the soft and the hard limit of `ulimit -X`, with a space between
    umask:       the mask, in octal
    dirs:        the directories that `popd` would go to, each ended by NUL

Null is the same as absent, except in the first two. A list stands for text that holds a masked value,
as `masked_values.py` describes.
"""

import json
import os
from collections.abc import Callable
from typing import Any

State = dict[str, str]

CWD, EXPORTED, VARIABLE, FUNCTION, ALIAS, OPTION = "cwd", "env:", "var:", "fn:", "alias:", "shopt:"
SET_OPTION, LIMIT, UMASK, STACK = "set:", "ulimit:", "umask:", "dirs:"
NULL = "null"
LARGEST = 2**20
"""The most characters of functions, aliases and unexported variables. Every command has to load them."""
LARGEST_EXPORTED = 2 * 2**20
LARGEST_ONE_EXPORTED = 2**17
"""With a longer variable, Linux starts no program at all."""
MOST_NAMES = 1000
"""Of all four kinds together. One script stores a command's changes, and Redis waits for it."""
_ROOM_FOR_ARGUMENTS = 2**16


def cwd_of(state: State) -> str | None:
    cwd = json.loads(state.get(CWD, NULL))
    return cwd if isinstance(cwd, str) else None


def with_cwd(cwd: str | None) -> State:
    return {CWD: json.dumps(cwd)}


def stack_of(state: State) -> list[str]:
    stack: str = named(state, STACK).get("", "")
    return stack.split("\0")[:-1]


def named(state: State, prefix: str) -> dict[str, Any]:
    """The values of one kind that are not null, by name, less those that have yet to be restored."""
    return {
        field.removeprefix(prefix): json.loads(value)
        for field, value in state.items()
        if field.startswith(prefix) and value != NULL and not value.startswith("[")
    }


def environment_of(state: State, base: dict[str, str]) -> dict[str, str]:
    return _inherited(state, base) | named(state, EXPORTED)


def _inherited(state: State, base: dict[str, str]) -> dict[str, str]:
    inherited = base.copy()
    for field in state:
        if field.startswith(EXPORTED):
            inherited.pop(field.removeprefix(EXPORTED), None)
    return inherited


def name_of(field: str) -> str:
    return {CWD: "the directory", STACK: "the `pushd` stack"}.get(field) or field.partition(":")[2]


def leave_out(state: State, changes: State, field: str) -> str:
    """Takes a change back, and returns its name."""
    if field in state and field != CWD:
        changes[field] = NULL  # Its earlier value would pass for the new one.
    else:
        del changes[field]
    return name_of(field)


def trim(state: State, changes: State, env: dict[str, str]) -> list[str]:
    """Takes the largest changes out until the new state fits, and returns their names."""
    if not changes:
        return []
    own = (VARIABLE, FUNCTION, ALIAS, STACK)
    too_long = [field for field, value in changes.items() if _stops_programs(field, value)]
    inherited = sum(len(name) + len(value) for name, value in _inherited(state, env).items())
    room = os.sysconf("SC_ARG_MAX") - inherited - _ROOM_FOR_ARGUMENTS
    return [
        *(leave_out(state, changes, field) for field in too_long),
        *_take_out(state, changes, own, LARGEST, len),
        *_take_out(state, changes, (EXPORTED,), min(LARGEST_EXPORTED, room), len),
        *_take_out(state, changes, (*own, EXPORTED), MOST_NAMES, lambda _: 1),
    ]


def _stops_programs(field: str, value: str) -> bool:
    if not field.startswith((EXPORTED, CWD)) or len(field) + len(value) < LARGEST_ONE_EXPORTED:
        return False
    # JSON takes at most six characters for a byte.
    is_huge = len(value) > 6 * LARGEST_ONE_EXPORTED
    return is_huge or len(os.fsencode(field + (json.loads(value) or ""))) >= LARGEST_ONE_EXPORTED


def _take_out(
    state: State, changes: State, kinds: tuple[str, ...], most: int, cost: Callable[[str], int]
) -> list[str]:
    texts = {
        field: field + value
        for field, value in (state | changes).items()
        if field.startswith(kinds) and value != NULL
    }
    excess, names = sum(map(cost, texts.values())) - most, []
    # Programs need what is exported, so that goes last.
    for field in sorted(
        texts.keys() & changes.keys(),
        key=lambda field: (field.startswith(EXPORTED), -len(texts[field]), field),
    ):
        if excess <= 0:
            break
        excess -= cost(texts[field])
        names.append(leave_out(state, changes, field))
    return names

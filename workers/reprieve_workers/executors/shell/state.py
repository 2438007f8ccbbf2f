"""A run's shell state as the ledger stores it: a hash with a JSON value for each field.

    cwd          the directory, or null for the workspace
    env:NAME     an exported variable's value, or null if it is not exported
    var:NAME     the `declare` command of a variable that is not exported, or is more than plain text
    fn:NAME      the definition of a function. An exported one is in `env:`, under bash's name for it
    alias:NAME   the `alias` command of an alias
    shopt:NAME   whether a `shopt` option is on

Null is the same as absent for the last four, which the first release's workers ignore.
"""

import json
from collections.abc import Callable
from typing import Any

State = dict[str, str]

CWD, EXPORTED, VARIABLE, FUNCTION, ALIAS, OPTION = "cwd", "env:", "var:", "fn:", "alias:", "shopt:"
NULL = "null"
LARGEST = 2**20
"""The most characters of functions, aliases and unexported variables. Every command has to load them."""
LARGEST_EXPORTED = 2 * 2**20
MOST_NAMES = 1000
"""Of all four kinds together. One script stores a command's changes, and Redis waits for it."""


def cwd_of(state: State) -> str | None:
    cwd: str | None = json.loads(state.get(CWD, NULL))
    return cwd


def with_cwd(cwd: str | None) -> State:
    return {CWD: json.dumps(cwd)}


def named(state: State, prefix: str) -> dict[str, Any]:
    """The values of one kind that are not null, by name."""
    return {
        field.removeprefix(prefix): json.loads(value)
        for field, value in state.items()
        if field.startswith(prefix) and value != NULL
    }


def environment_of(state: State, base: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in base.items() if EXPORTED + name not in state} | named(
        state, EXPORTED
    )


def trim(state: State, changes: State) -> list[str]:
    """Takes the largest changes out until the new state fits, and returns their names."""
    own = (VARIABLE, FUNCTION, ALIAS)
    return [
        *_take_out(state, changes, own, LARGEST, len),
        *_take_out(state, changes, (EXPORTED,), LARGEST_EXPORTED, len),
        *_take_out(state, changes, (*own, EXPORTED), MOST_NAMES, lambda _: 1),
    ]


def drop_secrets(state: State, changes: State, holds_secret: Callable[[object], bool]) -> list[str]:
    """Returns the names that it dropped. A masked value would pass for the real one."""
    fields = [field for field, value in changes.items() if holds_secret([field, json.loads(value)])]
    for field in fields:
        if field in state and field != CWD:
            changes[field] = NULL
        else:
            del changes[field]
    return sorted({field.partition(":")[2] or "the directory" for field in fields})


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
        if field in state:
            changes[field] = NULL  # Its earlier value would pass for the new one.
        else:
            del changes[field]
        names.append(field.partition(":")[2])
    return names

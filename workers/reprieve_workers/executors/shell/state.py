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
from typing import Any

State = dict[str, str]

CWD, EXPORTED, VARIABLE, FUNCTION, ALIAS, OPTION = "cwd", "env:", "var:", "fn:", "alias:", "shopt:"
NULL = "null"
LARGEST = 2**20
"""The most characters of functions, aliases and unexported variables. Every command has to load them."""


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
    """Takes the largest changes out until the new state fits, and returns their names.

    What is taken out becomes unset, because its earlier value would pass for the new one.
    """
    sizes = {
        field: len(field) + len(value)
        for field, value in (state | changes).items()
        if field.startswith((VARIABLE, FUNCTION, ALIAS)) and value != NULL
    }
    excess, names = sum(sizes.values()) - LARGEST, []
    for field in sorted(sizes.keys() & changes.keys(), key=lambda field: (-sizes[field], field)):
        if excess <= 0:
            break
        excess -= sizes[field]
        changes[field] = NULL
        names.append(field.partition(":")[2])
    return names

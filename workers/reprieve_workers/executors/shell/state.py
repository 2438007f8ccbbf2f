"""A run's cwd and exported variables, as the ledger stores them: a JSON value for each field."""

import json
import os

_VARIABLE = "env:"
_BASH_OWN = ("_", "PWD", "SHLVL")


def cwd_of(state: dict[str, str]) -> str | None:
    cwd: str | None = json.loads(state.get("cwd", "null"))
    return cwd


def with_cwd(cwd: str | None) -> dict[str, str]:
    return {"cwd": json.dumps(cwd)}


def apply_variables(state: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    changed = {n.removeprefix(_VARIABLE): json.loads(v) for n, v in state.items() if n.startswith(_VARIABLE)}
    return {name: value for name, value in (env | changed).items() if value is not None}


def changes(saved: bytes, cwd: str, env: dict[str, str]) -> dict[str, str]:
    """Only what differs from the command's start, so that commands running side by side keep each other's.

    `saved` is the cwd and then NAME=value entries, each ended by NUL, and one more NUL if it is complete.
    """
    new_cwd, *entries = os.fsdecode(saved).split("\0")
    changed = with_cwd(new_cwd) if entries and new_cwd.startswith("/") and new_cwd != cwd else {}
    if saved.endswith(b"\0\0"):
        after = dict(entry.partition("=")[::2] for entry in entries if entry)
        for name in after.keys() | env.keys():
            if (
                after.get(name) != env.get(name)
                and name not in _BASH_OWN
                and not name.startswith("__reprieve")
            ):
                changed[_VARIABLE + name] = json.dumps(after.get(name))
    return changed

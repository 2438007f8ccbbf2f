"""The bash code around a command, which restores the run's state before it and saves the state after it.

They talk through one file. The worker writes two records, each ended by NUL: a script that restores the
state, and the command. So the command is never quoted, and no limit on arguments applies. Bash appends
the records that `saved_state.py` reads.
"""

import os
import shlex
import tempfile
from contextlib import ExitStack
from typing import BinaryIO

from reprieve_workers.executors.shell.state import (
    ALIAS,
    EXPORTED,
    FUNCTION,
    OPTION,
    VARIABLE,
    State,
    named,
)
from reprieve_workers.processes.guardian import EXTRA_FD

OWN_PREFIX = "__reprieve"
PROMPTS = ("PS1", "PS2")
"""A bash that is not interactive drops these from the environment it is given."""

# `builtin` keeps the command's own functions, such as one named printf, from being called instead.
_END = r"builtin printf '\0'"
# Each part is written only if the one before it was, so that the last NUL vouches for them all.
_DUMP = " && ".join(
    [
        r"""builtin printf '%s\0' "$PWD" """,
        f"/usr/bin/env -0 && {_END}",
        *(f"builtin {each} && {_END}" for each in ("declare -p", "alias -p", "declare -F", "declare -f")),
    ]
)
# A fork that is signalled before it has become its program runs our trap too. Bash 3 has no BASHPID.
_IS_NOT_DUE = "[[ $__reprieve_saved || ${BASHPID:-$$} != $$ ]]"
_SAVE = "{ __reprieve_save $?; } 2>/dev/null"
# All on one line, so that bash reports the command's own line numbers.
WRAPPER = "; ".join(
    [
        "__reprieve_save() { builtin set +eux; builtin trap - DEBUG; builtin unset __reprieve_command; "
        f"{_IS_NOT_DUE} || {{ __reprieve_saved=1; {_DUMP}; }} >&{EXTRA_FD}; builtin return $1; }}",
        "builtin readonly -f __reprieve_save",
        # `read` fails unless it finds the NUL, so a command that was cut short does not run.
        *(
            f"IFS= builtin read -r -d '' __reprieve_{record} <&{EXTRA_FD} || builtin exit 126"
            for record in ("restore", "command")
        ),
        'builtin eval "$__reprieve_restore"',
        # Neither record may be a variable while the variables are saved, since either can be large.
        'builtin set -- "$__reprieve_command"; builtin unset __reprieve_restore __reprieve_command',
        f"{{ builtin declare -p && {_END}; }} >&{EXTRA_FD} 2>/dev/null || __reprieve_saved=1",
        f"builtin trap '{_SAVE}' EXIT",
        '__reprieve_command=$1; builtin shift; builtin eval "$__reprieve_command"',
        _SAVE,  # Again, in case the command replaced the trap.
    ]
)


def request(state: State, command: str) -> bytes:
    return os.fsencode(_restoring(state)) + b"\0" + command.encode() + b"\0"


def file_holding(content: bytes) -> BinaryIO:
    """An unnamed file, in memory where the system allows, so that `rm` still runs when the disk is full."""
    with ExitStack() as on_failure:
        if hasattr(os, "memfd_create"):
            file = on_failure.enter_context(os.fdopen(os.memfd_create("command"), "r+b"))
        else:
            file = on_failure.enter_context(tempfile.TemporaryFile())
        file.write(content)  # A buffered file writes everything or raises; a raw one may stop short.
        file.seek(0)
        on_failure.pop_all()
        return file


def _restoring(state: State) -> str:
    exported = named(state, EXPORTED)
    lines = [f"export {name}={shlex.quote(exported[name])}" for name in PROMPTS if name in exported]
    for name, declaration in named(state, VARIABLE).items():
        # A worker of the first release exports a variable without clearing this field.
        if name not in exported or "x" in declaration.split(maxsplit=2)[1]:
            lines.append(declaration)
    if functions := named(state, FUNCTION):
        # A function that was defined while extglob was on cannot be parsed without it.
        lines.append("builtin shopt -s extglob")
        for name, definition in functions.items():
            complaint = shlex.quote(f"[The function {name} is gone: bash cannot read its definition back.]")
            lines.append(f"builtin eval {shlex.quote(definition)} 2>/dev/null || builtin echo {complaint}")
        lines.append("builtin shopt -u extglob")
    # Aliases come last, so that none is expanded inside a function a second time.
    lines += (f"builtin {alias}" for alias in named(state, ALIAS).values())
    for name, on in ({"expand_aliases": True} | named(state, OPTION)).items():
        lines.append(f"builtin shopt -{'s' if on else 'u'} {name} 2>/dev/null")
    return "\n".join(lines)

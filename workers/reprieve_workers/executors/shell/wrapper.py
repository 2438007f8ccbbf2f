"""The bash code around a command, which restores the run's state before it and saves the state after it.

The worker gives bash a file of two records, each ended by NUL: a script that restores the state, and the
command. So the command is never quoted, and no limit on arguments applies. Bash writes the records that
`saved_state.py` reads to a pipe, with builtins alone, so that no limit on files or processes can stop it.
"""

import os
import shlex
import tempfile
from contextlib import ExitStack
from typing import BinaryIO

from reprieve_workers.executors.shell import state as fields
from reprieve_workers.executors.shell.state import State, named
from reprieve_workers.processes.guardian import EXTRA_FD

REQUEST_FD, SAVING_FD = EXTRA_FD - 1, EXTRA_FD
OWN_PREFIX = "__reprieve"
PROMPTS = ("PS1", "PS2")
"""A bash that is not interactive drops these from the environment it is given."""


def _records(*commands: str, builtin: str = "builtin") -> str:
    """Each is written only if the one before it was, so that a NUL vouches for all that it follows."""
    # `builtin` keeps the command's own functions, such as one named printf, from being called instead.
    return " && ".join(rf'{builtin} {command} && {builtin} printf "\0"' for command in commands)


def _as_one_word(code: str) -> str:
    """Bash copies a function word by word, when it defines it and at each call, and `declare -f` prints it.

    This code is read once the command's aliases exist. So it has no keyword, and `builtin` has a backslash.
    """
    return f"builtin eval {shlex.quote(code)}"


_LIMITS = ("umask", "ulimit -Sa", "ulimit -Ha")
# Sets the arguments to every variable's name: `"${!a@}" "${!b@}"` and so on.
_LIST_NAMES = r"""builtin set -B; builtin eval '\builtin set --' '"${!'{{a..z},{A..Z},_}'@}"'"""
# Inside a function, locals hide globals. Once a global is read-only, `unset` removes only what hides it.
# It is marked with `t` too, since a local may be read-only itself. The command's own EXIT trap may need
# its locals, so this runs in a subshell.
_UNCOVER_GLOBALS = (
    f"{_LIST_NAMES}; for __reprieve_name; do __reprieve_ref=; "
    'builtin test -R "$__reprieve_name" && __reprieve_ref=-n; '
    'builtin declare -grt ${__reprieve_ref:+-n} "$__reprieve_name" && '
    'for __reprieve_frame in "${FUNCNAME[@]}"; do '
    'builtin unset "${__reprieve_ref:--v}" "$__reprieve_name" || builtin break; done; done'
)
_SETTINGS = _records(r"""printf '%s\0' "$3" "$__reprieve_cwd" "${DIRSTACK[@]:1}" """, *_LIMITS)
_LISTINGS = ("declare -px", "declare -p", "alias -p", "declare -F", "declare -f")
_DEFINITIONS = _as_one_word(_records(*_LISTINGS, builtin=r"\builtin") + r" || \builtin :")
_FROM_A_FUNCTION = f"(builtin set +aeu +o posix; {_UNCOVER_GLOBALS}; {_DEFINITIONS})"
# `$PWD` has the name that the command knows the directory by, unless the command has assigned to it.
_FIND_CWD = "[[ ${PWD-} -ef . ]] && __reprieve_cwd=$PWD || __reprieve_cwd=${DIRSTACK-}"
_AFTER = f"{_FIND_CWD}; {_SETTINGS} && if [[ $2 ]]; then {_FROM_A_FUNCTION}; else {_DEFINITIONS}; fi"
# A fork, or a bash that was given our functions, may run them too. Bash 3 has no BASHPID.
_IS_NOT_DUE = "[[ ${__reprieve_saver-} != ${BASHPID:-$$} ]]"
# It is given the exit status, the function that the command is in, and the options.
# The command's own tracing and traps must not show our work, and `&& :` keeps `set -e` out of it.
_SAVE = '{ __reprieve_save $? "${FUNCNAME[%d]-}" "$SHELLOPTS" && builtin :; } >/dev/null 2>&1'
# All on one line, so that bash reports the command's own line numbers.
WRAPPER = "; ".join(
    [
        f"{{ {_records('declare -Fx', 'declare -fx')}; }} >&{SAVING_FD}",
        f"__reprieve_save() {{ builtin set +xv; builtin trap - DEBUG; {_IS_NOT_DUE} || {{ __reprieve_saver=; "
        f"builtin unset __reprieve_command; {_AFTER}; }} >&{SAVING_FD}; "
        'builtin return "$1"; }',
        "builtin readonly -f __reprieve_save; __reprieve_saver=$$",
        # The command may replace our trap with its own, and then leave by `exit`. POSIX forbids this.
        f'[[ -o posix ]] || exit() {{ {_SAVE % 1}; builtin exit "$@"; }}',
        # `read` fails unless it finds the NUL, so a command that was cut short does not run.
        *(
            f"IFS= builtin read -r -d '' __reprieve_{record} <&{REQUEST_FD} || builtin exit 126"
            for record in ("restore", "command")
        ),
        f"exec {REQUEST_FD}<&-",
        'builtin eval "$__reprieve_restore"',
        # Neither record may be a variable while the variables are saved, since either can be large.
        'builtin set -- "$__reprieve_command"; builtin unset __reprieve_restore __reprieve_command',
        "builtin unset BASH_EXECUTION_STRING",  # It holds all this code, and would be half of what is saved.
        f"{{ {_records(*_LIMITS, 'trap -p', 'declare -p')}; }} >&{SAVING_FD} || __reprieve_saver=",
        f"builtin trap '{_SAVE % 0}' EXIT",
        "__reprieve_command=$1; builtin export -n __reprieve_command; builtin shift",
        'builtin eval "$__reprieve_command"',
        # A function sees neither the shell's arguments nor all its traps.
        '{ __reprieve_save $? "" "$SHELLOPTS" && builtin :; __reprieve_status=$?; builtin trap - DEBUG; '
        f"{{ {_records('trap -p', 'echo $#')}; }} >&{SAVING_FD} || builtin :; }} >/dev/null 2>&1",
        'builtin exit "$__reprieve_status"',
    ]
)


def request(state: State, command: str, memory: int | None) -> bytes:
    script = "\n".join([*_definitions(state), *_settings(state, memory)])
    return os.fsencode(script) + b"\0" + command.encode() + b"\0"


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


def _definitions(state: State) -> list[str]:
    exported = named(state, fields.EXPORTED)
    lines = [f"export {name}={shlex.quote(exported[name])}" for name in PROMPTS if name in exported]
    lines += named(state, fields.VARIABLE).values()
    if functions := named(state, fields.FUNCTION):
        # A function that was defined while extglob was on cannot be parsed without it.
        lines.append("builtin shopt -s extglob")
        for name, definition in functions.items():
            complaint = f"The function {name} is gone: bash cannot read its definition back."
            lines.append(_or_say(f"builtin eval {shlex.quote(definition)}", complaint))
        lines.append("builtin shopt -u extglob")
    # Aliases come last, so that none is expanded inside a function a second time.
    return lines + [f"builtin {alias}" for alias in named(state, fields.ALIAS).values()]


def _settings(state: State, memory: int | None) -> list[str]:
    lines = [f"builtin pushd -n -- {shlex.quote(each)} >/dev/null" for each in fields.stack_of(state)[::-1]]
    lines += (f"builtin umask {mask}" for mask in named(state, fields.UMASK).values())
    for letter, both in named(state, fields.LIMIT).items():
        soft, hard = both.split()
        if letter == "d" and memory:  # The tool's `memory` is this limit, and root could raise it.
            soft, hard = (min(each, str(memory >> 10), key=_amount) for each in (soft, hard))
        setting = f"builtin ulimit -{letter} {hard} && builtin ulimit -S{letter} {soft}"
        lines.append(_or_say(setting, f"`ulimit -{letter} {soft}` is not in force: this worker allows less."))
    for name, on in named(state, fields.SET_OPTION).items():
        lines.append(f"builtin set {'-' if on else '+'}o {name}")
    options = {"expand_aliases": True} | named(state, fields.OPTION)
    # One line, since the lines after expand_aliases would have the command's aliases expanded in them.
    shopts = (f"builtin shopt -{'s' if on else 'u'} {name} 2>/dev/null" for name, on in options.items())
    return [*lines, "; ".join(shopts)]


def _amount(limit: str) -> float:
    return float("inf" if limit == "unlimited" else limit)


def _or_say(command: str, complaint: str) -> str:
    return f"{{ {command}; }} 2>/dev/null || builtin echo {shlex.quote(f'[{complaint}]')}"

"""What a reply says of the shell state that its command could not pass on."""

import re
import shlex
import signal
from itertools import groupby

from reprieve_workers.executors.shell import state as fields
from reprieve_workers.executors.shell.saved_state import Saved

_MOST_NAMED, _LONGEST_NAME = 5, 100
_LONGEST_READ_COMMAND = 4096
_SEPARATOR = re.compile(r"[;\n]+|&&\n*|\|\|\n*")
_ASSIGNMENT = re.compile(r"\w+\+?=")
# The first may set what cannot carry over. The second only change the shell too, so they make no use of it.
_SETTERS = {"set", "shopt", "trap", "readonly", "declare", "typeset", "exec", "source", "."}
_PASSING_VARIABLES = ("IFS=", "POSIXLY_CORRECT=")
_OTHER_CHANGES = {"cd", "pushd", "popd", "export", "unset", "alias", "unalias", "umask", "ulimit"}


def on_saving(saved: Saved, command: str) -> str | None:
    if saved.lost and saved.began:
        return f"{saved.lost} were not kept: they are too large, or the shell could not save them."
    if saved.lost:
        if [each[0] for each in _statements(command)] == ["exec"]:
            return None
        return (
            f"{saved.lost}, if any, were not kept: the shell was replaced by `exec`, was killed, "
            "or was left unable to save them, as by an error under the command's own EXIT trap."
        )
    if not (saved.passing or "exec" in command):
        return None
    unused = _unused_setters(command)
    # Libraries mark their constants read-only, and lose nothing by this.
    passing = [each for each in saved.passing if each != "readonly" or unused - {"source", "."}]
    passing += ["exec"] * ("exec" in unused)
    if unused and passing:
        return (
            f"These held only for this command: {_listed([f'`{each}`' for each in passing])}. "
            "Each command has a new bash, so put them in the command that needs them."
        )
    return None


def on_pipefail(saved: Saved, state: fields.State, exit_code: int | None) -> str | None:
    """A script's usual first line was not meant for later commands, where `| head` then fails."""
    field, cure = f"{fields.SET_OPTION}pipefail", "`set +o pipefail` turns it off."
    if saved.changes.get(field) == "true" and "set -o errexit" in saved.passing:
        return f"`pipefail` stays on for later commands, and `set -e` does not. {cure}"
    if exit_code == 128 + signal.SIGPIPE and (state | saved.changes).get(field) == state.get(field) == "true":
        return (
            "Exit code 141 means that a pipe's reader, such as `head`, stopped early. That counts as a "
            f"failure because an earlier command turned `pipefail` on: {cure}"
        )
    return None


def too_large(names: list[str]) -> str | None:
    if not names:
        return None
    return (
        f"Not kept for the next command: {_listed(names)}. Functions, aliases and unexported variables may "
        f"take {fields.LARGEST >> 20} MiB in all, and exported ones {fields.LARGEST_ONE_EXPORTED >> 10} KiB "
        f"each and about {fields.LARGEST_EXPORTED >> 20} MiB in all, under {fields.MOST_NAMES:,} names; "
        "keep large values in files."
    )


def not_hidden(names: list[str]) -> str | None:
    return f"Not kept for the next command, as no secret may be stored: {_listed(names)}." if names else None


def lacking(secrets: dict[str, str]) -> str:
    """`secrets` has the name of the missing value for each field."""
    names, held = list(map(fields.name_of, secrets)), list(secrets.values())
    return (
        f"Gone from the shell: {_listed(names)}. A secret is kept only by its name, "
        f"and this worker does not have the same {_listed(held)}."
    )


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    shown = (name if len(name) <= _LONGEST_NAME else "one with a long name" for name in names[:_MOST_NAMED])
    return ", ".join(shown) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)


def _unused_setters(command: str) -> set[str]:
    """Those that no work follows, so they must have been meant for later commands."""
    found = set()
    for words in reversed(_statements(command)):
        program = next((word for word in words if not _ASSIGNMENT.match(word)), "export")
        if program not in _SETTERS | _OTHER_CHANGES:
            break
        if program in _SETTERS or any(word.startswith(_PASSING_VARIABLES) for word in words):
            found.add(program)
    return found


def _statements(command: str) -> list[list[str]]:
    """The words of each, roughly. Nothing if the command is long, or more than this can read."""
    if len(command) > _LONGEST_READ_COMMAND:
        return []
    # A comment swallows the line break after it.
    words = shlex.shlex(command.replace("\n", " \n\n"), punctuation_chars=";&|\n", posix=True)
    words.whitespace, words.whitespace_split = " \t", True
    try:
        runs = groupby(words, lambda word: bool(_SEPARATOR.fullmatch(word)))
        return [list(statement) for is_separator, statement in runs if not is_separator]
    except ValueError:
        return []

"""Keeps the paths that tools are given inside the workspace, and the other folders within their reach."""

import os
import re
import stat
import unicodedata
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext, Context, Refusal, ToolError

WorkspacePath = Annotated[str, Field(description="Relative to the workspace.")]
_MOST_COMPARED = 5000
# Another user's home, a variable, or a URL's scheme. Names such as `$id` are routes in web projects.
_FOR_A_SHELL = re.compile(r"(~[a-z_][\w.-]*|\$[A-Z_][A-Z_\d]*|\$\{\w+\})(?=/)|[a-z]+:(?=//)")


def confine(context: Context, path: str | Path, to_read: bool = False) -> Path:
    """Where `path` really leads, after `..` and symlinks. It need not exist."""
    head, slash, rest = str(path).partition("/")
    if isinstance(context, BuiltInContext) and head in context.folders:
        path = context.folders[head] + slash + rest
    if "\0" in str(path):
        raise ToolError(f"{str(path)!r} is not a path: it contains a NUL character")
    if (start := _FOR_A_SHELL.match(str(path))) and not os.path.lexists(context.workspace / start[0]):
        raise Refusal(
            f"{path} starts with {start[0]}, which is not expanded here: give a path relative to the "
            f"workspace, or start with ./ if a folder is really to have that name"
        )
    from_home = str(path).partition("/")[0] == "~"
    real = Path(os.path.realpath(Path(path).expanduser() if from_home else context.workspace / path))
    # At a symlink loop realpath gives up, and returns the rest of the path with its links unresolved.
    if Path(os.path.realpath(real)) != real:
        raise ToolError(f"{path} goes through a loop of symlinks")
    allowed = access_to(context, real)
    if not allowed:
        raise Refusal(f"{path} leads outside the workspace, {context.workspace}")
    if allowed == "read" and not to_read:
        if context.workspace in real.parents:
            raise Refusal(f"{path} can only be read: Reprieve itself uses it. Ask the user to change it")
        raise Refusal(f"{path} can only be read. Change only the files of the workspace, {context.workspace}")
    return real


def access_to(context: Context, real: Path) -> str | None:
    reach = context.reach if isinstance(context, BuiltInContext) else {}
    for each in (real, *real.parents):
        if each == context.workspace:
            return "write"
        if str(each) in reach:
            return reach[str(each)]
    return None


def existing(context: Context, path: str, to_read: bool = True) -> Path:
    """A file or a directory. Pipes and devices are turned away because opening one can block for ever."""
    real = confine(context, path, to_read)
    try:
        mode = real.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise ToolError(_explain_missing(context, path, real)) from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ToolError(f"{path} is neither a regular file nor a directory")
    return real


def existing_file(context: Context, path: str, to_read: bool = True) -> Path:
    real = existing(context, path, to_read)
    if real.is_dir():
        raise ToolError(f"{path} is a directory, not a file")
    return real


def existing_directory(context: Context, path: str, to_read: bool = True) -> Path:
    real = existing(context, path, to_read)
    if not real.is_dir():
        raise ToolError(f"{path} is a file, not a directory")
    return real


def _explain_missing(context: Context, path: str, real: Path) -> str:
    if (context.workspace / path).is_symlink():
        return f"{path} is a link to {real}, which does not exist"
    text = f"{path} does not exist: looked for {real}"
    if near := _near_match(context, real):
        odd = {f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in near if c not in path and c > "~"}
        return f"{text}. Did you mean {near}" + (f" (it has {', '.join(sorted(odd))})?" if odd else "?")
    if path.startswith(("/", "~/")):
        return text
    return f"{text}. Paths start from the workspace, wherever the shell is"


def _near_match(context: Context, real: Path) -> str | None:
    """An existing path whose every part is the given one, or looks like it."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().strip()

    found = context.workspace
    with suppress(OSError, ToolError, ValueError):
        for part in real.relative_to(context.workspace).parts:
            if not (found / part).exists():
                entries = islice(confine(context, found).iterdir(), _MOST_COMPARED)
                names = {folded(entry.name): entry.name for entry in entries}
                if not (close := get_close_matches(folded(part), names, n=1, cutoff=0.8)):
                    return None
                part = names[close[0]]
            found /= part
        return str(found.relative_to(context.workspace))
    return None

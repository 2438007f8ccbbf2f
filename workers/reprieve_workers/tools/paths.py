"""Keeps the paths that tools are given inside the workspace."""

import os
import stat
from pathlib import Path
from typing import Annotated

from pydantic import Field

from reprieve_workers.tools.context import Context, Refusal, ToolError

WorkspacePath = Annotated[str, Field(description="Relative to the workspace.")]


def confine(context: Context, path: str | Path) -> Path:
    """Where `path` really leads, after `..` and symlinks. It need not exist."""
    if "\0" in str(path):
        raise ToolError(f"{str(path)!r} is not a path: it contains a NUL character")
    real = Path(os.path.realpath(context.workspace / path))
    # At a symlink loop realpath gives up, and returns the rest of the path with its links unresolved.
    if Path(os.path.realpath(real)) != real:
        raise ToolError(f"{path} goes through a loop of symlinks")
    if not real.is_relative_to(context.workspace):
        raise Refusal(f"{path} leads outside the workspace, {context.workspace}")
    return real


def existing(context: Context, path: str) -> Path:
    """A file or a directory. Pipes and devices are turned away because opening one can block for ever."""
    real = confine(context, path)
    try:
        mode = real.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise ToolError(f"{path} does not exist") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ToolError(f"{path} is neither a regular file nor a directory")
    return real


def existing_file(context: Context, path: str) -> Path:
    real = existing(context, path)
    if real.is_dir():
        raise ToolError(f"{path} is a directory, not a file")
    return real


def existing_directory(context: Context, path: str) -> Path:
    real = existing(context, path)
    if not real.is_dir():
        raise ToolError(f"{path} is a file, not a directory")
    return real

"""Tools that search the workspace with ripgrep."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Annotated, TypedDict

from pydantic import Field

from reprieve_workers.tools.context import BuiltInContext, ToolError
from reprieve_workers.tools.function_tool import built_in
from reprieve_workers.tools.pages import Offset, page_chars, show
from reprieve_workers.tools.paths import WorkspacePath, confine, existing, existing_directory
from reprieve_workers.tools.programs import needs, read_from

Pattern = Annotated[str, Field(min_length=1, description="A regular expression, in ripgrep's syntax.")]
Include = Annotated[str | None, Field(description="Only files with such a name, e.g. `*.{ts,tsx}`.")]
Literally = Annotated[bool, Field(description="Take the pattern as plain text.")]
Ignored = Annotated[bool, Field(description="Also look at what .gitignore excludes.")]
Limit = Annotated[int, Field(ge=1, description="The most lines to show.")]

MAX_COLUMNS = 500
# Sorting costs ripgrep its threads, but pages need a stable order, and hits are not held back per file.
RIPGREP = ("rg", "--no-config", "--color=never", "--line-buffered", "--sort=path", "--hidden", "--glob=!.git")
needs_ripgrep = needs("rg", "ripgrep")


class Coverage(TypedDict):
    complete: bool


@built_in(read_only=True, missing=needs_ripgrep)
def grep(
    context: BuiltInContext,
    pattern: Pattern,
    path: WorkspacePath = ".",
    include: Include = None,
    literal: Literally = False,
    ignore_case: bool = False,
    context_lines: Annotated[int, Field(ge=0, le=50, description="Lines to show around each hit.")] = 0,
    ignored: Ignored = False,
    limit: Limit = 200,
    offset: Offset = 0,
) -> Coverage:
    """Find lines that match a pattern in a file or under a directory. Shows `path:line:text`."""
    options = _match_options(pattern, include, literal, ignore_case)
    options += ["--line-number", f"--max-columns={MAX_COLUMNS}", "--max-columns-preview"]
    options += [f"--context={context_lines}"]
    return _search(context, options, existing(context, path), ignored, limit, offset)


@built_in(read_only=True, missing=needs_ripgrep)
def search_files(
    context: BuiltInContext,
    pattern: Pattern,
    path: WorkspacePath = ".",
    include: Include = None,
    literal: Literally = False,
    ignore_case: bool = False,
    ignored: Ignored = False,
    limit: Limit = 200,
    offset: Offset = 0,
) -> Coverage:
    """Find the files whose content matches a pattern. Shows `path:number of matching lines`."""
    options = [*_match_options(pattern, include, literal, ignore_case), "--count"]
    return _search(context, options, existing(context, path), ignored, limit, offset)


@built_in(read_only=True, missing=needs_ripgrep)
def glob(
    context: BuiltInContext,
    pattern: Annotated[str, Field(min_length=1, description="E.g. `src/**/*.{ts,tsx}`.")],
    path: WorkspacePath = ".",
    ignored: Ignored = False,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> Coverage:
    """Find files by name. A pattern without `/` matches at any depth; `./*.py` only at the top."""
    # ripgrep's own --glob would override .gitignore, and `**/*` would list all of node_modules.
    from wcmatch import glob as globbing

    fixed, varying = _split_at_wildcard(pattern)
    root = confine(context, existing_directory(context, path) / fixed)
    if ".." in PurePosixPath(varying).parts:
        raise ToolError(f"`..` cannot follow a wildcard or end the pattern: {pattern}")
    if not root.is_dir():
        raise ToolError(f"{fixed} is not a directory in {path}")
    flags = globbing.GLOBSTAR | globbing.BRACE | globbing.DOTGLOB | (0 if fixed else globbing.MATCHBASE)
    matcher = globbing.compile(varying or "*", flags=flags)
    prefix = "" if root == context.workspace else f"{root.relative_to(context.workspace)}/"

    def matches(line: str) -> bool:
        return matcher.match(line.removeprefix(prefix).removesuffix("\n"))

    return _search(context, ["--files"], root, ignored, limit, offset, matches)


def _split_at_wildcard(pattern: str) -> tuple[str, str]:
    """The leading directories that have no wildcard, and the rest."""
    end = re.split(r"[*?[{\\]", pattern, maxsplit=1)[0].rfind("/") + 1
    return pattern[:end], pattern[end:]


def _match_options(pattern: str, include: str | None, literal: bool, ignore_case: bool) -> list[str]:
    options = ["--with-filename", "--no-heading", "--regexp", pattern]
    if literal:
        options.append("--fixed-strings")
    if ignore_case:
        options.append("--ignore-case")
    if include:
        name = include.removeprefix("**/")
        if "/" in name:
            raise ToolError(f"`include` matches file names only: put the directory of {include} in `path`")
        # As a file type, because --glob would override .gitignore.
        options += [f"--type-add=included:{name}", "--type=included"]
    return options


def _search(
    context: BuiltInContext,
    options: list[str],
    root: Path,
    ignored: bool,
    limit: int,
    offset: int,
    wanted: Callable[[str], bool] | None = None,
) -> Coverage:
    # The leading ./ keeps a file named `-` from meaning standard input.
    target = "." if root == context.workspace else f"./{root.relative_to(context.workspace)}"
    command = [*RIPGREP, *options, *(["--no-ignore"] if ignored else []), "--", target]
    room, shown = page_chars(context), 0
    with read_from(command, context.workspace) as ripgrep:
        lines = (line.decode(errors="replace").removeprefix("./") for line in ripgrep.stdout)
        for line in islice(filter(wanted, lines), offset, None):
            room -= len(line)
            if shown == limit or (shown and room < 0):
                ripgrep.abandon()
                return _incomplete(
                    f"there is more. Narrow the search or continue with offset={offset + shown}"
                )
            show(line)
            shown += 1

    if ripgrep.exit_code < 0 or context.cancelled.is_set():
        return _incomplete("the search was stopped before it had looked everywhere")
    if ripgrep.exit_code > 1:
        if not shown:
            raise ToolError(f"the search failed: {_in_our_terms(ripgrep.complaint)}")
        first_complaint = ripgrep.complaint.partition("\n")[0]
        return _incomplete(f"some files could not be searched ({first_complaint})")
    if not shown:
        scope = "" if ignored else " outside ignored files"
        show("", f"Nothing at offset {offset}." if offset else f"No matches{scope}.")
    return {"complete": True}


def _in_our_terms(complaint: str) -> str:
    """ripgrep ends some complaints by advising one of its flags, which these tools do not take."""
    cause, _, advice = complaint.partition("\n\nConsider enabling")
    if "--multiline" in advice:
        return f"{cause}. A pattern matches within one line: search for one, and read around the hit"
    if advice:
        return f"{cause}. Use a simpler pattern"
    return f"{cause}. For plain text, pass literal=true" if "regex parse error" in cause else cause


def _incomplete(reason: str) -> Coverage:
    show("", f"Search incomplete: {reason}.")
    return {"complete": False}

"""Tools that search the workspace, and say what they did not look at."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import PurePosixPath
from typing import Annotated, TypedDict

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError
from reprieve_workers.tools.authoring.function_tool import built_in
from reprieve_workers.tools.common.pages import Offset, page_chars, show
from reprieve_workers.tools.common.paths import WorkspacePath, access_to, existing, existing_directory
from reprieve_workers.tools.common.programs import needs
from reprieve_workers.tools.search import ripgrep
from reprieve_workers.tools.search.name_patterns import matcher, split_exclusions
from reprieve_workers.tools.search.walk import Walk

Pattern = Annotated[str, Field(min_length=1, description="A regular expression, in ripgrep's syntax.")]
Include = Annotated[
    str | None, Field(description="Only files with such a name, e.g. `*.{ts,tsx}` or `!*.md`.")
]
Literally = Annotated[bool, Field(description="Take the pattern as plain text.")]
Ignored = Annotated[bool, Field(description="Also look at what .gitignore excludes.")]
Limit = Annotated[int, Field(ge=1, description="The most lines to show.")]

_Lines = Generator[str, None, None]
_NAMED = 5
_NOTES_CHARS = 600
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
    options = [*ripgrep.match_options(pattern, literal, ignore_case), "--line-number", "--column"]
    options += [f"--context={context_lines}"] if context_lines else []
    return _search(context, path, include, ignored, options, _doubts(pattern, literal), limit, offset)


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
    options = [*ripgrep.match_options(pattern, literal, ignore_case), "--count"]
    return _search(context, path, include, ignored, options, _doubts(pattern, literal), limit, offset)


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
    pattern, excluded = split_exclusions(pattern)
    fixed, varying = _split_at_wildcard(pattern)
    start = existing_directory(context, path)
    root = existing_directory(context, str(PurePosixPath(path, fixed)))
    if ".." in PurePosixPath(varying).parts:
        raise ToolError(f"`..` cannot follow a wildcard or end the pattern: {pattern}")
    walk, fits = Walk(context, root, ignored), matcher(varying or "*", any_depth=not fixed)
    way_down = f"{root.relative_to(start)}/" if start in root.parents else ""
    others: list[str] = []

    def wanted(name: str) -> bool:
        return fits(name) and not (excluded(way_down + name) or excluded(walk.label(name)))

    def lines() -> _Lines:
        for name in walk.files():
            if wanted(name):
                yield walk.label(name)
            elif not fits(name):
                others.append(name)

    def why_none() -> Iterator[str]:
        yield _no_matches(walk, wanted)
        if folders := [name for name in walk.directories if wanted(f"{name}/")]:
            yield f"Only files are listed, and these directories match: {_some(walk, folders)}."
        if names := list(filter(matcher(varying or "*", not fixed, ignore_case=True), others)):
            yield f"These differ in case: {_some(walk, names)}."

    return _report(walk, lines(), why_none, limit, offset)


def _split_at_wildcard(pattern: str) -> tuple[str, str]:
    """The leading directories that have no wildcard, and the rest."""
    if re.search(r"[,|] ?[^/]*/", pattern) and not pattern.startswith(("/", ".")):
        return "", pattern  # It may be a list, whose patterns share no directory.
    end = re.split(r"[*?[{\\]", pattern, maxsplit=1)[0].rfind("/") + 1
    return pattern[:end], pattern[end:]


def _doubts(pattern: str, literal: bool) -> Iterator[str]:
    """Why a pattern may miss text that its writer meant."""
    if r"\|" in pattern and not literal:
        yield r"`\|` is a plain bar here: write `a|b` for either."
    if not pattern.isascii():
        yield "Characters outside ASCII are not found in files of a legacy encoding, such as Windows-1252."


def _search(
    context: BuiltInContext,
    path: str,
    include: str | None,
    ignored: bool,
    options: list[str],
    doubts: Iterator[str],
    limit: int,
    offset: int,
) -> Coverage:
    target = existing(context, path)
    walk = Walk(context, target if target.is_dir() else target.parent, ignored)
    positive, excluded = split_exclusions(include or "")
    included = matcher(positive.removeprefix("./")) if positive else None
    searched = 0

    def wanted(name: str) -> bool:
        # A pattern with directories in it may start from `path` or from the workspace.
        if not included:
            return True
        spellings = (name, walk.label(name))
        return any(map(included, spellings)) and not any(map(excluded, spellings))

    def names() -> Iterator[str]:
        nonlocal searched
        for name in filter(wanted, walk.files()) if target.is_dir() else [target.name]:
            if name in walk.file_links:
                if not access_to(context, walk.target(name)):
                    walk.links_out.append(name)
                    continue
                if not walk.target(name).is_file():
                    continue
            searched += 1
            yield name

    def why_none() -> Iterator[str]:
        yield _no_matches(walk, wanted)
        if searched:
            yield from doubts
        else:
            yield "No file was searched" + (
                ": none fits `include`, a glob such as `*.py`." if include else "."
            )

    return _report(walk, ripgrep.search(walk, names(), options), why_none, limit, offset)


def _report(
    walk: Walk, lines: _Lines, why_none: Callable[[], Iterator[str]], limit: int, offset: int
) -> Coverage:
    """Show one page of `lines`. After the last, say what the search left out."""
    context, outside = walk.context, walk.links_out
    room, shown = max(page_chars(context) - _NOTES_CHARS, page_chars(context) // 2), 0
    with closing(lines):
        for line in islice(lines, offset, None):
            room -= len(line) + 1
            if shown == limit or (shown and room < 0):
                return _incomplete(
                    f"there is more. Narrow the search or continue with offset={offset + shown}"
                )
            show(f"{line}\n")
            shown += 1
    if walk.stopped or context.cancelled.is_set():
        return _incomplete("the search was stopped before it had looked everywhere")

    notes: list[str] = []
    if not shown and not walk.problems:
        notes += [f"Nothing at offset {offset}."] if offset else why_none()
    unfollowed = []
    for link in walk.directory_links:
        if not access_to(context, walk.target(link)):
            outside.append(link)
        elif not shown or not _covers(walk, link):
            unfollowed.append(link)
    if unfollowed:
        notes.append(
            f"Links to directories are searched only when given as `path`: {_some(walk, unfollowed)}."
        )
    if outside:
        notes.append(f"Links that lead out of the workspace were not followed: {_some(walk, outside)}.")
    if notes:
        show("", " ".join(notes))
    if walk.problems:
        return _incomplete(f"some files could not be searched ({walk.problems[0]})")
    return {"complete": True}


def _covers(walk: Walk, link: str) -> bool:
    """Whether what the link leads to was searched under its own name."""
    target = walk.target(link)
    return target == walk.root or (
        target.is_relative_to(walk.root) and str(target.relative_to(walk.root)) in walk.directories
    )


def _no_matches(walk: Walk, wanted: Callable[[str], bool]) -> str:
    if skipped := [name for name in walk.ignored if name.endswith("/") or wanted(name)]:
        skipped.sort(key=lambda name: name.count("/", 0, -1))
        return f"No matches outside ignored files. Pass ignored=true to include {_some(walk, skipped)}."
    return "No matches."


def _some(walk: Walk, names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(walk.label, names[:_NAMED])) + more


def _incomplete(reason: str) -> Coverage:
    show("", f"Search incomplete: {reason}.")
    return {"complete": False}

"""Tools that read files and directories."""

import os
from pathlib import Path
from typing import IO, Annotated

from pydantic import Field

from reprieve_workers.tools.context import BuiltInContext, ToolError
from reprieve_workers.tools.function_tool import built_in
from reprieve_workers.tools.pages import CHUNK_BYTES, NOTE_CHARS, Offset, page_chars, read_page, show
from reprieve_workers.tools.paths import WorkspacePath, confine, existing_directory, existing_file

SMALLEST_SHARE = 100


@built_in(read_only=True)
def read_file(
    context: BuiltInContext,
    path: WorkspacePath,
    start_line: Annotated[int, Field(ge=1)] = 1,
    limit: Annotated[int | None, Field(ge=1, description="The most lines to show.")] = None,
    skip_bytes: Annotated[int, Field(ge=0, description="For continuing inside a very long line.")] = 0,
    numbered: Annotated[bool, Field(description="Put its number and a tab before each line.")] = False,
) -> None:
    """Read a text file. A long one comes in pages, each ending with how to get the next."""
    with _open_text(context, path) as file:
        _seek_line(file, start_line)
        size = os.fstat(file.fileno()).st_size
        if (start_line > 1 or skip_bytes) and file.tell() + skip_bytes >= size:
            raise ToolError(f"{path} ends before {_position(start_line, skip_bytes)}")
        file.seek(skip_bytes, os.SEEK_CUR)
        page = read_page(file, page_chars(context), limit, start_line if numbered else None)
    following = _position(start_line + page.whole_lines, 0 if page.whole_lines else skip_bytes + page.size)
    show(
        page.text, f"More follows ({size:,} bytes in all). Continue with {following}." if page.more else None
    )


@built_in(read_only=True)
def multi_file_read(
    context: BuiltInContext, paths: Annotated[list[str], Field(min_length=1, max_length=50)]
) -> None:
    """Read several text files at once. They share one page; a file that is cut says how to get the rest."""
    sizes = {path: _size(confine(context, path)) for path in paths}
    headings = {path: f"==> {path} <==\n" for path in sizes}
    room = page_chars(context) - sum(len(heading) + NOTE_CHARS // 2 for heading in headings.values())
    if room < SMALLEST_SHARE * len(sizes):
        raise ToolError(f"{len(sizes)} files do not fit in one page: ask for fewer")

    shares = {}
    # Smallest first, so that the room small files do not need goes to the large ones.
    for served, path in enumerate(sorted(sizes, key=sizes.__getitem__)):
        shares[path] = min(sizes[path], room // (len(sizes) - served))
        room -= shares[path]

    failures = []
    for path, heading in headings.items():
        try:
            with _open_text(context, path) as file:
                page = read_page(file, shares[path])
        except (ToolError, OSError) as error:
            failures.append(str(error))
            continue
        following = _position(1 + page.whole_lines, 0 if page.whole_lines else page.size)
        text = (heading + page.text).removesuffix("\n") + "\n"
        show(text, f"More follows. Continue with read_file, {following}." if page.more else None)
    if failures:
        raise ToolError(f"{len(failures)} of {len(sizes)} files could not be read: {'; '.join(failures)}")


@built_in(read_only=True)
def list_directory(context: BuiltInContext, path: WorkspacePath = ".", offset: Offset = 0) -> None:
    """List a directory by name, hidden entries included. Directories end in `/`; links show their target."""
    with os.scandir(existing_directory(context, path)) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    if offset >= len(entries):
        show("", f"Nothing at offset {offset}: there are {len(entries)} entries." if offset else "Empty.")
        return
    text, room = "", page_chars(context)
    for position, entry in enumerate(entries[offset:], offset):
        line = _describe(entry)
        if text and len(text) + len(line) > room:
            show(text, f"{len(entries) - position:,} more entries. Continue with offset={position}.")
            return
        text += line
    show(text)


def _open_text(context: BuiltInContext, path: str) -> IO[bytes]:
    file = existing_file(context, path).open("rb")
    if b"\0" in file.peek():
        file.close()
        raise ToolError(f"{path} is not UTF-8 text: it contains NUL bytes")
    return file


def _seek_line(file: IO[bytes], number: int) -> None:
    """Counts in chunks: iterating over lines is slower, and would hold a giant one whole."""
    to_pass = number - 1
    while to_pass and (chunk := file.read(CHUNK_BYTES)):
        found = chunk.count(b"\n")
        if found >= to_pass:
            file.seek(-len(chunk.split(b"\n", to_pass)[-1]), os.SEEK_CUR)
            return
        to_pass -= found


def _position(line: int, skip_bytes: int) -> str:
    return f"start_line={line}, skip_bytes={skip_bytes}" if skip_bytes else f"start_line={line}"


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0  # Reported when the file is opened.


def _describe(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        text = f"{entry.name} -> {Path(entry).readlink()}"
    else:
        text = f"{entry.name}/" if entry.is_dir() else entry.name
    return os.fsencode(text).decode(errors="replace").replace("\n", "␊") + "\n"

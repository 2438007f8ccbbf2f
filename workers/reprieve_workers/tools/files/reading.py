"""Tools that read files and directories."""

import base64
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError
from reprieve_workers.tools.authoring.function_tool import built_in
from reprieve_workers.tools.common.encodings import first_bad_byte, other_encoding
from reprieve_workers.tools.common.pages import (
    CHUNK_BYTES,
    NOTE_CHARS,
    Offset,
    Page,
    page_chars,
    read_page,
    show,
)
from reprieve_workers.tools.common.paths import WorkspacePath, confine, existing_directory, existing_file
from reprieve_workers.tools.files.atomic_writes import MAX_EDITED_BYTES
from reprieve_workers.tools.files.images import attach_image, is_image
from reprieve_workers.tools.files.notebook_text import render_notebook
from reprieve_workers.tools.files.notebooks import parse_notebook

SMALLEST_SHARE = 100
IMAGES_A_PAGE = 4


@built_in(read_only=True)
def read_file(
    context: BuiltInContext,
    path: WorkspacePath,
    start_line: Annotated[int, Field(ge=1)] = 1,
    limit: Annotated[int | None, Field(ge=1, description="The most lines to show.")] = None,
    skip_bytes: Annotated[int, Field(ge=0, description="For continuing inside a very long line.")] = 0,
    numbered: Annotated[bool, Field(description="Put its number and a tab before each line.")] = False,
    raw: Annotated[bool, Field(description="Show a notebook's JSON instead of its cells.")] = False,
) -> None:
    """Read a text file, an image or a notebook. Long text comes in pages that say how to get the next."""
    real = existing_file(context, path)
    with real.open("rb") as file:
        if is_image(file.peek()):
            show("", f"{path} is {attach_image(context, file, path)}.")
            return
    with context.sightings.reading(real, whole=start_line == 1 and not skip_bytes and not limit):
        file_or_cells, images = _open_text(context, path, raw)
        images = {line: data for line, data in images.items() if line >= start_line}
        if len(images) > IMAGES_A_PAGE:
            before_next = list(images)[IMAGES_A_PAGE] - start_line
            limit = min(limit or before_next, before_next)
        with file_or_cells as text:
            size = _size(text)
            _seek_line(text, start_line)
            if (start_line > 1 or skip_bytes) and text.tell() + skip_bytes >= size:
                cells = ", as cells: grep's line numbers need raw=true" * isinstance(text, io.BytesIO)
                raise ToolError(f"{path} ends before {_position(start_line, skip_bytes)}{cells}")
            text.seek(skip_bytes, os.SEEK_CUR)
            page = _read_page(text, page_chars(context), limit, start_line if numbered else None)
    show(page.text)
    _attach_outputs(context, {line: images[line] for line in images if line < start_line + page.whole_lines})
    if page.more:
        position = _position(start_line + page.whole_lines, 0 if page.whole_lines else skip_bytes + page.size)
        following = f"{position}, raw=true" if raw else position
        show("\n" * (page.text[-1:] != "\n"))
        show("", f"More follows ({size:,} bytes in all). Continue with {following}.")


@built_in(read_only=True)
def multi_file_read(
    context: BuiltInContext, paths: Annotated[list[str], Field(min_length=1, max_length=50)]
) -> None:
    """Read several text files at once. They share one page; a file that is cut says how to get the rest."""
    sizes = {path: _text_size(context, path) for path in paths}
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
            with (
                context.sightings.reading(existing_file(context, path)),
                _open_text(context, path)[0] as file,
            ):
                page = _read_page(file, shares[path])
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


def _open_text(context: BuiltInContext, path: str, raw: bool = False) -> tuple[IO[bytes], dict[int, str]]:
    """The text to show, and a notebook's images by the line that stands for each."""
    real = existing_file(context, path)
    if real.suffix.lower() == ".ipynb" and not raw and real.stat().st_size <= MAX_EDITED_BYTES:
        with suppress(ToolError):  # A broken notebook is shown as it is, so that it can be mended.
            text, images = render_notebook(parse_notebook(path, real.read_bytes()))
            return io.BytesIO(text.encode(errors="replace")), images
    file = real.open("rb")
    start = file.peek()
    if is_image(start):
        problem: str | None = f"{path} is an image: use read_file"
    else:
        problem = other_encoding(path, start)
    if problem or b"\0" in start:
        file.close()
        raise ToolError(problem or f"{path} is not UTF-8 text: it contains NUL bytes")
    return file, {}


def _read_page(file: IO[bytes], room: int, limit: int | None = None, number_from: int | None = None) -> Page:
    start = file.tell()
    page = read_page(file, room, limit, number_from)
    if "\ufffd" in page.text:
        file.seek(start)
        if first_bad_byte(file.read(page.size)) is not None:
            page.text = page.text.removesuffix("\n") + "\n[Bytes that are not UTF-8 are shown as \ufffd.]\n"
    return page


def _attach_outputs(context: BuiltInContext, images: dict[int, str]) -> None:
    for line, data in images.items():
        try:
            attach_image(
                context, io.BytesIO(base64.b64decode(data)), f"the image at line {line}", len(images)
            )
        except (ToolError, ValueError) as error:
            show("", f"Not attached: {error}.")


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


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def _text_size(context: BuiltInContext, path: str) -> int:
    confine(context, path, to_read=True)  # One path that leads outside refuses the whole call.
    try:
        with _open_text(context, path)[0] as file:
            return _size(file)
    except (ToolError, OSError):
        return 0  # Reported when its turn comes.


def _describe(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        text = f"{entry.name} -> {Path(entry).readlink()}"
    else:
        text = f"{entry.name}/" if entry.is_dir() else entry.name
    return os.fsencode(text).decode(errors="replace").replace("\n", "␊") + "\n"

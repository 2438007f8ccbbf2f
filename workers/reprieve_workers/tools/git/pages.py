"""Shows one page of git's answer, with a note of what it leaves out or has replaced."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from reprieve_workers.tools.common.encodings import first_bad_byte
from reprieve_workers.tools.common.pages import CHUNK_BYTES, page_chars, read_page, show, visible
from reprieve_workers.tools.common.secrecy import masker
from reprieve_workers.tools.git.repository import Git, failure

_WARNINGS = 3
# What git will do to line endings when it next writes a file, and folders of `paths` that are gone.
_IMMATERIAL = re.compile(" will be replaced by |could not open directory .*: No such file")


def show_answer(
    git: Git,
    command: Sequence[str],
    offset: int,
    notes: Callable[[str], Iterable[str]],
    is_file: bool = False,
) -> None:
    """`notes` is given the page's text, which is empty only if the whole answer is."""
    room, unread = page_chars(git.context), offset
    with git.read(*command) as reading:
        while unread and (skipped := reading.stdout.read(min(unread, CHUNK_BYTES))):
            unread -= len(skipped)
        source = reading.stdout.read(room + 1)
        if len(source) > room:
            reading.abandon()
    if reading.exit_code and len(source) <= room:
        raise failure(reading)
    if offset and not source:
        show("", f"Nothing at offset {offset}: the text ends at {offset - unread}.")
        return
    page = read_page(io.BytesIO(source), room)
    said = [*notes(page.text), *_replacements(source[: page.size], is_file), *_warnings(reading.complaint)]
    note = masker().cut(masker().text(" ".join(said)), room // 2).replace("\n", "␊")
    page = read_page(io.BytesIO(source), room - len(note))
    if page.more:
        note = f"{note} More follows. Continue with offset={offset + page.size}.".lstrip()
    # A patch that changes only line endings would seem to change nothing.
    show(page.text if is_file else page.text.replace("\r", "␍"), note)


def _replacements(source: bytes, is_file: bool) -> Iterator[str]:
    text, replaced = source.decode(errors="replace"), []
    if first_bad_byte(source) is not None:
        replaced.append("bytes that are not UTF-8 show as �")
    if "\r\n" in text:
        replaced.append("CRLF line endings show as " + ("LF" if is_file else "␍"))
    if visible(text) != text.replace("\r\n", "\n"):
        replaced.append("control characters show as symbols")
    if replaced:
        yield (
            f"This text is not exact: {', and '.join(replaced)}. "
            "For a copy or a patch to apply, redirect git's own output to a file."
        )


def _warnings(complaint: str) -> Iterator[str]:
    """Git goes on after some troubles, such as a folder that it cannot read."""
    lines = [line for line in complaint.split("\n") if line.startswith(("warning:", "error:"))]
    lines = [line for line in dict.fromkeys(lines) if not _IMMATERIAL.search(line)]
    yield from (f"Git's {line.rstrip('.')}." for line in lines[:_WARNINGS])
    if len(lines) > _WARNINGS:
        yield "Git gave more warnings."

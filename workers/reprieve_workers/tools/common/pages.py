"""Cuts text into pages that fit in a call's output, so that nothing is dropped from their middle."""

import codecs
import io
import re
import sys
from dataclasses import dataclass
from typing import IO, Annotated

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext
from reprieve_workers.tools.common.secrecy import masker

Offset = Annotated[int, Field(ge=0, description="From the previous page.")]

NOTE_CHARS = 200
CHUNK_BYTES = 2**20
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Output is cleaned like a terminal's, which would drop control characters and the text they overwrite.
_SYMBOLS = {code: ord("␀") + code for code in range(32) if chr(code) not in "\t\n\f"} | {0x7F: ord("␡")}


@dataclass
class Page:
    text: str = ""
    whole_lines: int = 0
    size: int = 0  # In bytes of the source.
    more: bool = False


def page_chars(context: BuiltInContext) -> int:
    """The room for text, leaving some for the note that says how to continue."""
    total = context.settings.output_chars
    return max(total - NOTE_CHARS, total // 2)


def read_page(stream: IO[bytes], room: int, limit: int | None = None, number_from: int | None = None) -> Page:
    """As many whole lines as fit in `room` characters, or the start of a first line that does not."""
    page = Page()
    while page.whole_lines != limit:
        label = "" if number_from is None else f"{number_from + page.whole_lines}\t"
        fits = max(room - len(page.text) - len(label), 0)
        line = stream.readline(fits + 1)
        if not line:
            return page
        if len(line) > fits:
            if not page.whole_lines:
                start = _before_any_cut_secret(line[:fits])
                # Not final, so that a character cut in two is left for the next page.
                text, page.size = codecs.utf_8_decode(start, "replace", False)
                page.text = label + text
            page.more = True
            return page
        page.text += label + line.decode(errors="replace")
        page.whole_lines += 1
        page.size += len(line)
    page.more = bool(stream.read(1))
    return page


def _before_any_cut_secret(start: bytes) -> bytes:
    """Leaves an end that may begin a secret for the next page, unless that is all there is."""
    text, size = codecs.utf_8_decode(start, "surrogateescape", False)
    doubtful = masker().split(text)[1].encode(errors="surrogateescape")
    return start[: size - len(doubtful)] if 0 < len(doubtful) < size else start


def visible(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_SYMBOLS)


def show(text: str, note: str | None = None) -> None:
    """Write `text` to the call's output, then a bracketed note on a line of its own."""
    if note:
        text += f"[{note}]\n" if text.endswith("\n") or not text else f"\n[{note}]\n"
    sys.stdout.write(visible(text))
    sys.stdout.flush()


def show_page(text: bytes, offset: int, room: int) -> Page:
    page = read_page(io.BytesIO(text[offset:]), room)
    if offset and not page.text:
        show("", f"Nothing at offset {offset}: the text ends at {len(text)}.")
    else:
        show(page.text, f"More follows. Continue with offset={offset + page.size}." if page.more else None)
    return page

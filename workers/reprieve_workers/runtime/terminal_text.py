"""Turns what a program draws on a terminal into plain text, as it arrives."""

import codecs
import re

_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])?"
    r"|[\x07\x0e\x0f]+"
)
_STRAY_CONTROLS = dict.fromkeys([*range(0x07), 0x08, *range(0x10, 0x20), 0x7F])
_ANY_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_LONGEST_HELD = 4096
# A progress meter starts with a carriage return, or shows a percentage or a count such as (3/7).
_METER = re.compile(r"\r|.*(?:\d ?%|[(\[]\d++/\d++[)\]])|\s*\Z")
_HTTP_STATUS = re.compile(r"HTTP/[\d.]{1,3} \d{3}")
_REPLACEMENT = "\ufffd"
_CRLF, _NOT_UTF8, _CONTROLS, _OVERWRITTEN = (
    "CRLF line ends are shown as LF",
    f"bytes that are not UTF-8 are shown as {_REPLACEMENT}",
    "control characters, such as NUL, are left out",
    "lines that end in a bare CR were overwritten by the next",
)


class TerminalText:
    """Of a line redrawn with carriage returns, only the last drawing is kept."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._alterations: set[str] = set()
        self._escape = ""
        self._line = ""  # Unfinished, and held back because it may yet be redrawn.
        self._mid_line = False
        self._overwrote = self._in_http_head = False

    @property
    def drawing(self) -> str:
        """The held line as it now looks."""
        return self._line.rstrip("\r").rpartition("\r")[2]

    @property
    def held(self) -> int:
        """The length of the held line, unless it is being redrawn."""
        return 0 if "\r" in self._line else len(self._line)

    def feed(self, data: bytes) -> str:
        text, self._escape = self._escape + self._decode(data), ""
        if _ANY_CONTROL.search(text):
            if unfinished := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - _LONGEST_HELD)):
                text, self._escape = text[: unfinished.start()], unfinished[0]
            drawn = _ESCAPES.sub("", _TO_FIRST_COLUMN.sub("\r", text))
            text = drawn.translate(_STRAY_CONTROLS) if _ANY_CONTROL.search(drawn) else drawn
            if len(text) < len(drawn):
                self._alterations.add(_CONTROLS)
        lines, newline, self._line = (self._line + text).rpartition("\n")
        self._overwrote &= not newline
        if "\r" in self._line:
            start = "\r" * ("\r" in self._line.rstrip("\r"))
            self._overwrote |= "\r" in self._line.strip()
            self._line = start + self._settle_line(self._line) + "\r" * self._line.endswith("\r")
        return self._settle(lines + newline) + (self._release() if len(self._line) > _LONGEST_HELD else "")

    def pause(self) -> str:
        """Release a prompt or other unfinished line, unless it is being redrawn."""
        return "" if "\r" in self._line else self._release()

    def end(self) -> str:
        self._line += self._decoder.decode(b"", True)
        return self._release()

    def take_alterations(self) -> str | None:
        if self._decoder.getstate()[0]:
            self._alterations.add(_NOT_UTF8)
        if self._overwrote and self._line.endswith("\r"):  # A meter ends its line. Such a file does not.
            self._alterations.add(_OVERWRITTEN)
        found, self._alterations = "; ".join(sorted(self._alterations)), set()
        return f"Not byte for byte: {found}. `cat -v` shows them all, and `>` keeps them." if found else None

    def _decode(self, data: bytes) -> str:
        unfinished, text = self._decoder.getstate()[0], self._decoder.decode(data)
        if _REPLACEMENT in text and text.count(_REPLACEMENT) > (unfinished + data).count(
            _REPLACEMENT.encode()
        ):
            self._alterations.add(_NOT_UTF8)
        return text

    def _release(self) -> str:
        line, self._line = self._line, ""
        return self._settle(line)

    def _settle(self, text: str) -> str:
        if "\r\n" in text:
            if _CRLF not in self._alterations and not all(map(self._is_http, text.split("\r\n")[:-1])):
                self._alterations.add(_CRLF)
            text = text.replace("\r\n", "\n")
        if "\r" in text:
            lines = text.split("\n")
            # Text already released cannot be taken back, so its redrawing starts a new line.
            fresh_line = self._mid_line and "\r" in lines[0].rstrip("\r")
            text = "\n" * fresh_line + "\n".join(map(self._settle_line, lines))
        self._mid_line = not text.endswith("\n") if text else self._mid_line
        return text

    def _is_http(self, before_crlf: str) -> bool:
        """Everyone knows how the lines of a response's head end, as `curl -i` prints them."""
        line = before_crlf.rpartition("\n")[2]
        is_http = self._in_http_head or bool(_HTTP_STATUS.match(line))
        self._in_http_head = is_http and bool(line)
        return is_http

    def _settle_line(self, line: str) -> str:
        earlier, redrawn, last = line.rstrip("\r").rpartition("\r")
        if redrawn and _OVERWRITTEN not in self._alterations and not _METER.match(earlier + "\r"):
            self._alterations.add(_OVERWRITTEN)
        return last

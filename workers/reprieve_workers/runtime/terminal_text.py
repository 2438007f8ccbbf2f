"""Turns what a program draws on a terminal into plain text, as it arrives."""

import codecs
import re

_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])?"
    r"|[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f]"
)
_ANY_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_TO_FIRST_COLUMN = re.compile(r"\x1b\[[01]?G")
_LONGEST_HELD = 4096


class TerminalText:
    """Of a line redrawn with carriage returns, only the last drawing is kept."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._escape = ""
        self._line = ""  # Unfinished, and held back because it may yet be redrawn.
        self._mid_line = False

    @property
    def drawing(self) -> str:
        """The held line as it now looks."""
        return _last_drawing(self._line)

    @property
    def held(self) -> int:
        """The length of the held line, unless it is being redrawn."""
        return 0 if "\r" in self._line else len(self._line)

    def feed(self, data: bytes) -> str:
        text, self._escape = self._escape + self._decode(data), ""
        if _ANY_CONTROL.search(text):
            if unfinished := _UNFINISHED_ESCAPE.search(text, max(0, len(text) - _LONGEST_HELD)):
                text, self._escape = text[: unfinished.start()], unfinished[0]
            text = _ESCAPES.sub("", _TO_FIRST_COLUMN.sub("\r", text))
        lines, newline, self._line = (self._line + text).rpartition("\n")
        if "\r" in self._line:
            self._line = f"\r{self.drawing}" + "\r" * self._line.endswith("\r")
        return self._settle(lines + newline) + (self._release() if len(self._line) > _LONGEST_HELD else "")

    def pause(self) -> str:
        """Release a prompt or other unfinished line, unless it is being redrawn."""
        return "" if "\r" in self._line else self._release()

    def end(self) -> str:
        self._line += self._decode(b"", True)
        return self._release()

    def _release(self) -> str:
        line, self._line = self._line, ""
        return self._settle(line)

    def _settle(self, text: str) -> str:
        if "\r" in text:
            lines = text.split("\n")
            # Text already released cannot be taken back, so its redrawing starts a new line.
            fresh_line = self._mid_line and "\r" in lines[0].rstrip("\r")
            text = "\n" * fresh_line + "\n".join(map(_last_drawing, lines))
        self._mid_line = not text.endswith("\n") if text else self._mid_line
        return text


def _last_drawing(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]

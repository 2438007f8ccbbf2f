"""Turns a changing screen into text that only grows, so that it can be read by offset like any output."""

from os.path import commonprefix

from reprieve_workers.executors.shell.tty.screen import Screen


class Transcript:
    """New text is added as it is, redrawn lines are added again, and a full screen is added whole."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._main = self._full = ""  # As they were last taken.
        self._mid_line = False

    def has_new_lines(self) -> bool:
        """False while a program only redraws in place, as a progress bar or `top` does."""
        screen = self._screen
        return bool(screen.scrolled) or screen.main_text().count("\n") > self._main.count("\n")

    def take(self) -> str:
        """What to add for all that has been drawn since the last time."""
        return self._take_main() + self._take_full_screen()

    def _take_main(self) -> str:
        before, self._main = self._main, self._screen.main_text()
        now = self._screen.scrolled + self._main
        self._screen.forget_scrolled()
        same = len(commonprefix([before, now]))  # noqa: RUF071
        if not before[same:].strip(" ") or not (before[same:] + now[same:]).strip():
            return self._add(now[same:])
        return self._add("\n" * self._mid_line + now[now.rfind("\n", 0, same) + 1 :])

    def _take_full_screen(self) -> str:
        text, cursor = self._screen.full_screen_text(), self._screen.cursor
        heading = f"[Screen, with the cursor at row {cursor.y + 1}, column {cursor.x + 1}:]"
        before, self._full = self._full, text and f"{heading}\n{text}\n"
        return self._add("\n" * self._mid_line + self._full) if text and self._full != before else ""

    def _add(self, text: str) -> str:
        if text:
            self._mid_line = not text.endswith("\n")
        return text

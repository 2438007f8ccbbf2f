"""Waiting for a text to appear in a call's output."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress

from reprieve_policies.activity.awaited import last_match, line_around
from reprieve_scheduler.dispatch.line_search import Search
from reprieve_scheduler.dispatch.questions import Unanswered
from reprieve_scheduler.dispatch.whole_output import WholeOutput
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.records import LogRecord
from reprieve_scheduler.ledger.store import Ledger

Until = str | Sequence[str] | None

_MOST_TEXTS, _LONGEST_TEXT = 100, 1000
_CANDIDATES = 100


def texts_of(until: str | Sequence[str]) -> Sequence[str]:
    texts = [until] if isinstance(until, str) else until
    if not (
        isinstance(texts, Sequence)
        and 0 < len(texts) <= _MOST_TEXTS
        and all(isinstance(text, str) and 0 < len(text) <= _LONGEST_TEXT for text in texts)
    ):
        raise UsageError(
            f"until must be a text of 1 to {_LONGEST_TEXT:,} characters, "
            f"or a list of 1 to {_MOST_TEXTS} of them"
        )
    return texts


class TextSearch:
    """Reads each part of a call's output once, and finds a text even if it arrives in two pieces."""

    def __init__(self, until: str | Sequence[str], outputs: WholeOutput, cursor: int = 0) -> None:
        self._texts, self._outputs, self._after = texts_of(until), outputs, cursor
        # What comes just before the cursor says whether a word starts there.
        self._read_to, self._tail = max(0, cursor - _LONGEST_TEXT), ""
        self._skipped_from: int | None = None
        self.line: str | None = None
        """The latest that holds the text."""

    async def look(self, ledger: Ledger, run: str, id: str) -> bool:
        stored = await ledger.read_output(run, id, self._read_to)
        if stored.start > self._read_to and self._skipped_from is None:
            self._skipped_from = max(self._read_to, self._after)
        if stored.start > self._read_to or not stored.chars:
            self._search(stored.head, 0, self._after)
        if stored.chunks:
            text = self._tail + stored.text if stored.start == self._read_to else stored.text
            end = stored.chunks[-1][0]
            self._search(text, end - len(text), max(self._after, self._read_to))
            self._read_to, self._tail = end, text[-_LONGEST_TEXT:]
        if (result := stored.result) and not result.is_note:
            # Only the result has a line that is being redrawn.
            end = len(result.output) + result.omitted
            text = result.output[len(result.output) // 2 if result.omitted else 0 :]
            self._search(text, end - len(text), max(self._after, stored.chars))
        if self.line is None and stored.log and self._skipped_from is not None:
            with suppress(TimeoutError):  # The next look tries again.
                await asyncio.wait_for(self._search_log(stored.log, self._skipped_from), ledger.timeout)
                self._skipped_from = None
        return self.line is not None

    def _search(self, text: str, start: int, after: int) -> None:
        # A text that has lost its start may begin in the middle of a word.
        if (span := last_match(self._texts, text, after - start)) and (span[0] or not start):
            self.line = line_around(text, span)

    async def _search_log(self, log: LogRecord, cursor: int) -> None:
        """For what came faster than it was read, and has left Redis."""
        pattern = "|".join(_roughly(text) for text in self._texts if text.isprintable())
        if not (pattern and log.name):
            return
        with suppress(Unanswered, UsageError):
            found = await self._outputs.search_log(
                log, Search(pattern=pattern, cursor=cursor, last=_CANDIDATES)
            )
            self._search("\n".join(hit.line for hit in found.hits) if found else "", 0, 0)


def _roughly(text: str) -> str:
    """A pattern for ripgrep that matches wherever `last_match` would."""
    first, rest = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", part) for part in (text[0], text[1:]))
    if not (first.isascii() and first.isalnum()):
        return f"(?i:{first}{rest})"
    return f"(?:(?-u:\\b|_)(?i:{first}){f'|{first.upper()}' * first.isalpha()})(?i:{rest})"

"""Waiting for a text to appear in a call's output."""

from collections.abc import Sequence

from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.store import Ledger

Until = str | Sequence[str] | None

_MOST_TEXTS, _LONGEST_TEXT = 100, 1000


class TextSearch:
    """Reads each part of a call's output once, and finds a text even if it arrives in two pieces."""

    def __init__(self, until: str | Sequence[str]) -> None:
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
        self._texts = [text.casefold() for text in texts]
        self._cursor, self._tail = 0, ""
        self.found = False

    async def look(self, ledger: Ledger, run: str, id: str) -> bool:
        stored = await ledger.read_output(run, id, self._cursor)
        if (result := stored.result) and not result.is_note:
            # The result holds what the stream may lack: the output's head, and a line being redrawn.
            gap = len(result.output) // 2 if result.omitted else 0
            self._search(result.output[:gap], result.output[gap:])
        for end, chunk in stored.chunks:
            text = self._tail + chunk if end - len(chunk) == self._cursor else chunk
            self._search(text)
            self._cursor, self._tail = end, text[-_LONGEST_TEXT:]
        return self.found

    def _search(self, *outputs: str) -> None:
        self.found |= any(text in folded for folded in map(str.casefold, outputs) for text in self._texts)

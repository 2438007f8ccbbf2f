"""Replaces secrets' values with their names, in text, in JSON data and in text that arrives in pieces."""

import json
import os
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

import pydantic_core

SHORTEST_SECRET = 8
"""A shorter value would turn up in ordinary text, where its mask would spoil the text and give it away."""
_ORDINARY_WORDS = ("password", "reprieve", "sentinel")
_SHORTEST_LINE = 20
_HARMLESS_START = 3
_MASK = re.compile(r"\[secret ([^\[\]\n]{1,200})\]")
_WORD = 8
# How bash prints a value that holds a line break or, in the C locale, anything beyond ASCII.
_IN_DOLLAR_QUOTES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_BEYOND_ASCII = {code: f"\\{code:o}" for code in range(128, 256)}
# What stands before and after a password where a URL, a file of settings or a command gives it.
_AS_A_PASSWORD = (
    (":", "@"),
    *(
        (f"{label}{sign}{mark}", mark)
        for label in ("PASSWORD", "password")
        for sign in ("=", " = ", ": ", '": ')
        for mark in ("", '"', "'")
    ),
    *((f"{label} ", "") for label in ("requirepass", "masterauth")),
)


def masks_in(value: Any) -> list[str]:
    """The names in whatever looks like a mask, in text or JSON data."""
    return list(dict.fromkeys(_MASK.findall(_as_json(value))))


def _as_json(value: Any) -> str:
    try:
        return pydantic_core.to_json(value, fallback=str).decode()
    except pydantic_core.PydanticSerializationError:  # A lone surrogate.
        return json.dumps(value, ensure_ascii=False, default=str)


def spellings_of(value: str) -> set[str]:
    """As it is, as programs commonly quote it, and line by line, since a reader may number the lines."""
    raw = value.encode(errors="surrogateescape")
    lines = (line.strip() for line in value.splitlines())
    return {
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        re.sub(r'["$`\\]', r"\\\g<0>", value),
        value.replace("'", r"'\''"),
        value.translate(_IN_DOLLAR_QUOTES),
        raw.decode("latin-1").translate(_IN_DOLLAR_QUOTES | _BEYOND_ASCII),
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        *(line for line in lines if len(line) >= _SHORTEST_LINE and not line.startswith("-----")),
    }


class _Search:
    """Finds which of many texts occur in another, in one pass.

    A text of 15 bytes or more covers one of the 8-byte words into which the other is cut, wherever it starts.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._short: list[str] = []
        self._by_word: dict[int, list[str]] = {}
        for text in texts:
            end = text.encode(errors="surrogatepass")[1 - 2 * _WORD :]  # Keys of one maker start alike.
            if len(end) < 2 * _WORD - 1:
                self._short.append(text)
                continue
            for at in range(_WORD):
                self._by_word.setdefault(self._words(end[at:])[0], []).append(text)

    @staticmethod
    def _words(data: bytes) -> memoryview:
        return memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")

    def within(self, whole: str) -> list[str]:
        """The longest come first, as one may hold another."""
        words = self._by_word.keys() & (self._words(whole.encode(errors="surrogatepass")))
        likely = {text for word in words for text in self._by_word[word]}
        found = [text for text in (*likely, *self._short) if text in whole]
        return sorted(found, key=lambda text: (-len(text), text))


class Masker:
    """A value that could be ordinary text is masked only where it is given as a password.

    Of two names for one value, the first is shown. A masker is false if there is nothing to mask.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.values = dict(secrets)
        """By name, every value that is masked."""
        self._masks: dict[str, str] = {}
        self._harmless = {""}
        for name, value in secrets.items():
            value = value.strip()
            is_ordinary = len(value) < SHORTEST_SECRET or value in _ORDINARY_WORDS
            for before, after in _AS_A_PASSWORD if is_ordinary else [("", "")]:
                for spelling in spellings_of(value):
                    self._masks.setdefault(before + spelling + after, f"{before}[secret {name}]{after}")
                    start = before + spelling[: min(_HARMLESS_START, len(spelling) // 4)]
                    self._harmless.update(start[: n + 1] for n in range(len(start)))
        self._in_text = _Search(self._masks)
        self._from_json = {json.dumps(each, ensure_ascii=False)[1:-1]: each for each in self._masks}
        self._in_json = _Search(self._from_json)
        self._sorted = sorted(self._masks)
        self._openings = re.compile("|".join({re.escape(each[:_HARMLESS_START]) for each in self._masks}))
        self.longest = max(map(len, self._masks), default=0)

    def __bool__(self) -> bool:
        return bool(self._masks)

    def finds(self, value: Any) -> bool:
        """Whether text or JSON data may hold a secret. Far quicker than masking data that does."""
        return bool(value and self._spellings_in(value))

    def text(self, text: str) -> str:
        return self._replace(text, self._in_text.within(text)) if self and text else text

    def data(self, value: Any) -> Any:
        """JSON data, with its keys masked too. A number that spells a secret becomes text."""
        found = self._spellings_in(value)

        def masked(value: Any) -> Any:
            if isinstance(value, dict):
                return {masked(name): masked(each) for name, each in value.items()}
            if isinstance(value, list | tuple):
                return list(map(masked, value))
            text = str(value) if isinstance(value, str | int | float) else ""
            return value if (changed := self._replace(text, found)) == text else changed

        return masked(value) if found else value

    def clipped(self, text: str) -> str:
        """For text that may have been cut off in the middle of a secret."""
        settled, rest = self.split(text)
        rest = self.text(rest)
        if len(rest) >= SHORTEST_SECRET and not self.is_harmless(rest) and (whole := self._begun_by(rest)):
            rest = self._masks[whole]
        return settled + rest

    def cut(self, text: str, most: int) -> str:
        """Shortens a long text. It is masked first, since half a secret would not be recognised later."""
        return text if len(text) <= most else f"{self.clipped(text[: most + self.longest])[:most]}…"

    def split(self, text: str) -> tuple[str, str]:
        """The masked text so far, and an end that may begin a secret. Put that before the next piece."""
        if not (self and text):
            return text, ""
        found = self._in_text.within(text)
        cut = next((at for at in self._possible_starts(text) if self._begun_by(text[at:])), len(text))
        while across := [
            at for each in found if (at := text.find(each, max(0, cut - len(each) + 1))) in range(cut)
        ]:
            cut = min(across)
            if len(text) - cut > 2 * self.longest:  # A secret that overlaps itself, again and again.
                break
        return self._replace(text[:cut], found), text[cut:]

    def is_harmless(self, start: str) -> bool:
        """Whether this start of a secret gives too little away to be worth hiding."""
        return start in self._harmless

    def _spellings_in(self, value: Any) -> list[str]:
        found = self._in_json.within(_as_json(value)) if self and value else ()
        return [self._from_json[each] for each in found]

    def _replace(self, text: str, spellings: list[str]) -> str:
        for spelling in spellings:
            text = text.replace(spelling, self._masks[spelling])
        return text

    def _possible_starts(self, text: str) -> Iterator[int]:
        at = max(0, len(text) - self.longest)
        while opening := self._openings.search(text, at):
            yield opening.start()
            at = opening.start() + 1
        yield from range(max(at, len(text) - _HARMLESS_START + 1), len(text))

    def _begun_by(self, start: str) -> str | None:
        at = bisect_right(self._sorted, start)
        return next((each for each in self._sorted[at : at + 1] if each.startswith(start)), None)


NO_SECRETS = Masker({})


class MaskedStream:
    """Text that arrives in pieces. Only the latest `kept` characters are wanted, so no more is searched."""

    def __init__(self, masker: Masker, kept: int) -> None:
        self._masker, self._kept = masker, kept + masker.longest
        self._pieces: deque[str] = deque()
        self._chars = self._dropped = 0
        self._last_dropped = ""
        self._doubtful = ""  # It may be the start of a secret, so it waits for what follows.
        self._given = ""  # The start of that, if it was harmless and has been taken.

    @property
    def waiting(self) -> int:
        """How many characters have come and not been taken."""
        return self._dropped + self._chars + len(self._doubtful) - len(self._given)

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._chars += len(text)
        while self._chars - len(self._pieces[0]) >= self._kept:
            piece = self._pieces.popleft()
            self._chars, self._dropped = self._chars - len(piece), self._dropped + len(piece)
            if longest := self._masker.longest:
                self._last_dropped = (self._last_dropped + piece[-longest:])[-longest:]

    def take(self) -> tuple[int, str]:
        """How many characters were dropped, and the masked text that follows them."""
        if not self._pieces:
            return 0, ""
        came, has_gap = self.waiting, bool(self._dropped)
        if has_gap:
            self._doubtful, self._given = self._masker.split(self._doubtful + self._last_dropped)[1], ""
        whole = "".join([self._doubtful, *self._pieces])
        self._pieces.clear()
        self._chars, self._dropped, self._last_dropped = 0, 0, ""
        settled, self._doubtful = self._masker.split(whole)
        text = self._without_given(settled)
        self._given = self._given[len(whole) - len(self._doubtful) :]
        return max(1, came - self.waiting - len(text)) if has_gap else 0, text

    def pause(self) -> str:
        """After `take`: what it held back, if that is harmless. A prompt may end as a secret starts."""
        text = self.preview("")
        self._given += text
        return text

    def preview(self, following: str) -> str:
        """After `take`: what may be shown of the rest, were this to follow."""
        settled, rest = self._masker.split(self._doubtful + following)
        return self._without_given(settled + rest * self._masker.is_harmless(rest))

    def end(self) -> str:
        """After `take`: the rest."""
        text = self._without_given(self._masker.clipped(self._doubtful))
        self._doubtful = self._given = ""
        return text

    def _without_given(self, text: str) -> str:
        return text[len(os.path.commonprefix([text, self._given])) :]  # noqa: RUF071

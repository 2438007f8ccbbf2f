"""Replaces secrets' values with their names, in text, in JSON data and in text that arrives in pieces."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

SHORTEST_SECRET = 8
"""A shorter value would turn up in ordinary text, where its mask would spoil the text and give it away."""
_SHORTEST_LINE = 20


def _spellings(value: str) -> set[str]:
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
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        *(line for line in lines if len(line) >= _SHORTEST_LINE),
    }


class Masker:
    """It is false if there is nothing to mask."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.values = dict(secrets)
        """By name, every value that is masked."""
        self._masks = {
            spelling: f"[secret {name}]"
            for name, value in secrets.items()
            for spelling in _spellings(value.strip())
        }
        # Longest first, as one secret may begin with another.
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._masks, key=len, reverse=True))))

    def __bool__(self) -> bool:
        return bool(self._masks)

    def finds(self, value: Any) -> bool:
        """Whether text or JSON data may hold a secret. Far quicker than masking it."""
        whole = json.dumps(value, default=str) if self._masks else ""
        return any(json.dumps(spelling)[1:-1] in whole for spelling in self._masks)

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._masks[found[0]], text) if self._masks else text

    def clipped(self, text: str) -> str:
        """For text that may have been cut off in the middle of a secret."""
        settled, rest = self.split(text)
        rest = self.text(rest)
        cut_off = (mask for spelling, mask in self._masks.items() if spelling.startswith(rest))
        return settled + (next(cut_off, rest) if len(rest) >= SHORTEST_SECRET else rest)

    def data(self, value: Any) -> Any:
        """JSON data, with its keys masked too. A number that spells a secret becomes text."""
        return self._data(value) if self.finds(value) else value

    def _data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._data(name): self._data(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._data, value))
        if isinstance(value, str | int | float) and self._pattern.search(str(value)):
            return self.text(str(value))
        return value

    def split(self, text: str) -> tuple[str, str]:
        """The masked text so far, and an end that may begin a secret. Put that before the next piece."""
        if not self._masks:
            return text, ""
        cut = min(_start_of_unfinished(text, spelling) for spelling in self._masks)
        if cut < len(text):
            spans = (found.span() for found in self._pattern.finditer(text))
            cut = next((start for start, end in spans if start < cut < end), cut)
        return self.text(text[:cut]), text[cut:]


NO_SECRETS = Masker({})


def _start_of_unfinished(text: str, spelling: str) -> int:
    at = max(0, len(text) - len(spelling) + 1)
    while (at := text.find(spelling[0], at)) >= 0:
        if spelling.startswith(text[at:]):
            return at
        at += 1
    return len(text)

"""Keeps masked values out of the stored shell state, and puts them back for the next command.

Text that holds one is stored as a list of plain pieces and references. Whatever a command sets is text, and
never a list, so it cannot make up a reference. A reference is the value's name, which of its spellings stood
there, and a checksum, by which a worker notices that it knows another value under that name.
"""

import json
import zlib
from functools import lru_cache

from reprieve_scheduler.masking import Masker, spellings_of
from reprieve_workers.executors.shell.state import NULL, State, leave_out

_Reference = tuple[str, int, int]
_MOST_REFERENCES = 2000
_CHECKSUM_BITS = 0xFFFF  # Too few to tell anyone the value.


def hide(state: State, changes: State, masker: Masker) -> list[str]:
    """Replaces masked values in `changes`. Returns the names of the fields that it had to leave out."""
    values = {field: json.loads(value) for field, value in changes.items()}
    # A weak password is found only beside a word such as PASSWORD, which here is in the field's name.
    whole = set(masker.values.values())
    left, names = _MOST_REFERENCES, []
    for field, value in values.items():
        if masker.finds(field):
            del changes[field]
            names.append(field.partition(":")[2])
        elif isinstance(value, str) and (value in whole or masker.finds(value)):
            if pieces := _cut(value, masker, left):
                changes[field], left = json.dumps(pieces), left - len(pieces) // 2
            else:
                names.append(leave_out(state, changes, field))
    return names


def restore(stored: State, masker: Masker) -> tuple[State, dict[str, str]]:
    """The state with its values put back. A field whose value this worker lacks is null, and is listed."""
    state, lacking = dict(stored), {}
    for field, value in stored.items():
        if value.startswith("["):
            known = _spellings(masker)
            pieces = [each if isinstance(each, str) else tuple(each) for each in json.loads(value)]
            if unknown := [each for each in pieces[1::2] if each not in known]:
                state[field], lacking[field] = NULL, unknown[0][0]
            else:
                state[field] = json.dumps("".join(e if isinstance(e, str) else known[e] for e in pieces))
    return state, lacking


def _cut(text: str, masker: Masker, most: int) -> list[str | _Reference] | None:
    """Pieces and references by turns. None if that takes more than `most` references."""
    pieces: list[str | _Reference] = [text]
    for reference, spelling in _spellings(masker).items():
        if spelling not in text:
            continue
        cut: list[str | _Reference] = []
        for piece in pieces:
            first, *others = piece.split(spelling, most + 1) if isinstance(piece, str) else [piece]
            cut += [first, *(each for other in others for each in (reference, other))]
            if len(cut) // 2 > most:
                return None
        pieces = cut
    return pieces


@lru_cache(maxsize=1)
def _spellings(masker: Masker) -> dict[_Reference, str]:
    """The longest come first, as one may hold another."""
    found = {
        (name, index, zlib.crc32(spelling.encode(errors="surrogatepass")) & _CHECKSUM_BITS): spelling
        for name, value in masker.values.items()
        for index, spelling in enumerate(sorted(spellings_of(value.strip()) - {""}))
    }
    return dict(sorted(found.items(), key=lambda each: -len(each[1])))

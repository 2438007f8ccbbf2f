"""Reads a CSV trace of call durations."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

from reprieve_policies.analysis.replay import TracedCall
from reprieve_scheduler.errors import UsageError

_SECONDS = re.compile(r"(\d{1,9}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_LONGEST_HEADER = 10_000


def read_trace(path: Path) -> list[TracedCall]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            trace = list(_calls(file))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from None
    except ValueError as error:
        raise UsageError(f"{path}, {error}") from None
    if not trace:
        raise UsageError(f"{path} has no calls: add a row for each under the header")
    tools, keys = (_usual_spellings(names) for names in list(zip(*trace, strict=True))[:2])
    return [TracedCall(tools[call.tool], keys[call.key], call.seconds) for call in trace]


def _usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """A name that a spreadsheet capitalised or respaced in one row is still the same tool or key."""
    usual: dict[str, str] = {}
    return {
        name: usual.setdefault(" ".join(normalize("NFKC", name).casefold().split()).rstrip("."), name)
        for name, _ in Counter(names).most_common()
    }


def _calls(file: TextIO) -> Iterator[TracedCall]:
    header = file.readline(_LONGEST_HEADER)
    # Spreadsheets in many countries save "CSV" with semicolons.
    delimiter = max(",;\t", key=header.count)
    rows = csv.reader(chain([header], file), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        names = [name.strip().lower() for name in next(rows, [])]
        if names.count("tool") != 1 or names.count("duration_s") != 1 or names.count("key") > 1:
            raise ValueError(
                "the first line must name the columns tool, duration_s and optionally key, once each"
            )
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield _call(names, cells)
    except UnicodeDecodeError:
        raise
    except csv.Error as error:
        raise ValueError(f"line {rows.line_num}: {error}: check its quotes") from None
    except ValueError as error:
        raise ValueError(f"line {rows.line_num}: {error}") from None


def _call(names: list[str], cells: list[str]) -> TracedCall:
    if len(cells) != len(names):
        raise ValueError(
            f"{len(cells)} values under {len(names)} columns: give each row one value a column, "
            "and quote a value that holds the separator"
        )
    row = dict(zip(names, cells, strict=True))
    if not row["tool"]:
        raise ValueError("tool is empty: name the tool, or remove the row")
    if not _SECONDS.fullmatch(row["duration_s"]):
        raise ValueError(f"duration_s is {row['duration_s'][:40]!r}: write plain seconds, such as 1234.5")
    return TracedCall(row["tool"], row.get("key", ""), float(row["duration_s"]))

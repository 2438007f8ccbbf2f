"""Reads a CSV trace of call durations."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from math import isclose
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

from reprieve_policies.analysis.replay import TracedCall
from reprieve_policies.quantities import seconds_in
from reprieve_scheduler.errors import UsageError

_SECONDS = re.compile(r"(\d{1,9}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
# A tool may well be called `sum` or `total`, so only a spreadsheet's capitals make these a summary.
_SUMMARY = re.compile(r"(?=[A-Z])(?i:(grand |sub-?)?totals?|sum|average|mean):?")
_LONGEST_HEADER = 10_000
_MOST_TITLE_LINES = 20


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
    counts = Counter(names)
    plain = {name: " ".join(normalize("NFKC", name).casefold().split()).rstrip(".") for name in counts}
    usual: dict[str, str] = {}
    # In a tie the plain spelling wins, since `SHELL` would be in no tool's category.
    ranked = sorted(counts, key=lambda name: (-counts[name], name != plain[name]))
    return {name: usual.setdefault(plain[name], name) for name in ranked}


def _calls(file: TextIO) -> Iterator[TracedCall]:
    above, delimiter, names = _header(file)
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    total = subtotal = 0.0
    try:
        for row in rows:
            if not any(cells := [" ".join(cell.split()) for cell in row]):
                continue
            if len(cells) == len(names) and not cells[names.index("tool")] and _SUMMARY.fullmatch(cells[0]):
                cells[names.index("tool")] = cells[0]  # The label of a total is often in the first column.
            call = _call(names, cells)
            if not _SUMMARY.fullmatch(call.tool):
                total, subtotal = total + call.seconds, subtotal + call.seconds
                yield call
            elif any(isclose(call.seconds, each, rel_tol=0.01) for each in (total, subtotal)):
                subtotal = 0
            else:
                raise ValueError(
                    f"{call.tool!r} looks like a summary, but is not the sum of the rows above: "
                    "remove the row, or if it is a call, write its tool in lower case"
                )
    except UnicodeDecodeError:
        raise
    except csv.Error as error:
        raise ValueError(f"line {above + rows.line_num}: {error}: check its quotes") from None
    except ValueError as error:
        raise ValueError(f"line {above + rows.line_num}: {error}") from None


def _header(file: TextIO) -> tuple[int, str, list[str]]:
    """Its line number, separator and names. Spreadsheets may put a title or a `sep=` line above it."""
    seen = []
    for number in range(1, _MOST_TITLE_LINES + 2):
        line = file.readline(_LONGEST_HEADER)
        # Spreadsheets in many countries save "CSV" with semicolons.
        delimiter = max(",;\t", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        names = list(map(_column, cells))
        if names.count("tool") == names.count("duration_s") == 1 and names.count("key") <= 1:
            return number, delimiter, names
        seen.append((len({"tool", "duration_s", "key"} & set(names)), -number, line.strip()))
    _, number, line = max(seen)
    raise ValueError(
        f"line {-number}: found {line[:80]!r}, but a header must name the columns tool, duration_s and "
        "optionally key, once each, with commas, semicolons or tabs between"
    )


def _column(heading: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", heading.lower()))
    return "duration_s" if re.fullmatch("duration_?(in_)?(s|secs?|seconds)", name) else name


def _without_commas(number: str) -> str:
    """1,200.5 and 29,5 are clear. 1,500 is not, and stays as it is."""
    if re.match(r"\d{1,3}(,\d{3})+\.", number):
        return number.replace(",", "")
    return number if re.match(r"[1-9]\d{0,2},\d{3}(?!\d)", number) else number.replace(",", ".")


def _call(names: list[str], cells: list[str]) -> TracedCall:
    if len(cells) != len(names):
        raise ValueError(
            f"{len(cells)} values under {len(names)} columns: give each row one value a column, "
            "and quote a value that holds the separator"
        )
    row = dict(zip(names, cells, strict=True))
    if not row["tool"]:
        raise ValueError("tool is empty: name the tool, or remove the row")
    duration = row["duration_s"]
    plain = _without_commas(duration)
    seconds = float(plain) if _SECONDS.fullmatch(plain) else seconds_in(plain)
    if not seconds < 10**9:
        raise ValueError(f"duration_s is {duration[:40]!r}: write plain seconds, such as 1234.5")
    return TracedCall(row["tool"], row.get("key", ""), seconds)

"""Printing for people and for programs. Rich is slow to load, so only what draws with it imports it."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from reprieve_policies.quantities import format_duration

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

T = TypeVar("T")

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(data: Any) -> None:
    text = json.dumps(data, indent=2, ensure_ascii=False)
    # Terminals obey these too.
    print(re.sub("[\x7f-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", text))


def duration(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(seconds)


def plain(value: object) -> "Text":
    """Users' text stays text: no markup, and no escape codes."""
    from rich.text import Text

    return Text(_CONTROLS.sub(" ", str(value)))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """Only the last column wraps, so that ids can be copied whole."""
    from rich.table import Table

    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        drawn.add_column(header, no_wrap=header != headers[-1], overflow="fold")
    for row in rows:
        drawn.add_row(*map(plain, row))
    return drawn


def console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else 200, highlight=False)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    terminal = console()
    with terminal.capture() as captured:
        terminal.print(table(headers, rows))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_columns(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A line for each row, never wrapped. For thousands of rows, which Rich is slow to lay out."""
    lines = [
        [_CONTROLS.sub(" ", "-" if cell is None else str(cell)) for cell in row] for row in (headers, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def print_listing(
    found: Sequence[T],
    as_json: bool,
    if_none: str,
    headers: str,
    row: Callable[[T], Sequence[object]],
    draw: Callable[[Sequence[str], Iterable[Sequence[object]]], None] = print_table,
) -> None:
    if as_json:
        print_json([asdict(each) if is_dataclass(each) else each for each in found])  # type: ignore[arg-type]
    elif found:
        draw(headers.split(), map(row, found))
    else:
        print(if_none)

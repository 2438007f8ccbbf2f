"""Finds the lines of a text that match a pattern. A process of its own does that, so that it can be ended."""

import io
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.results.indexed_text import BREAK, IndexedText

SECONDS = 10
AT_ONCE = 2
"""How many searches a worker or a client runs."""
MOST_HITS, MOST_CHARS = 1000, 200_000

_CONTEXT_LINES, _CONTEXT_BYTES = 2, 4096
_LONGEST_LINE, _BEFORE_MATCH = 500, 200
_LONGEST_REPORT = 100
_RIPGREP = ("rg", "--no-config", "--text", "--encoding=none", "--byte-offset", "--column", "--max-columns=1")
_REPORT = re.compile(rb"^(?P<offset>\d+):(?P<column>\d+):", re.MULTILINE)
_RIPGREP_REPORT = re.compile(rb"^(?P<column>\d+):(?P<offset>\d+):", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Search:
    pattern: str
    cursor: int
    chars: int = MOST_CHARS
    last: int | None = None
    """How many of the last matches are wanted, in place of the first."""


@dataclass(kw_only=True)
class Hit:
    """A matching line."""

    line: str
    text: str
    """The line and those around it, numbered as grep does."""
    start: int
    stop: int
    """These two are the cursors around `text`."""


@dataclass(kw_only=True)
class Found:
    hits: list[Hit]
    more: bool
    """Some were left out for want of room."""
    end: int
    last_line: int
    """The cursor after the text's last line end."""


def find(text: IndexedText, search: Search) -> Found:
    """It blocks. Raises UsageError for a pattern that is bad or too slow, and OSError."""
    start, most = text.offset_of(search.cursor), min(search.last or MOST_HITS, MOST_HITS)
    matches = [each for each in _matches(text, search, start) if each[0] < text.end.bytes]
    more = len(matches) > most and (search.last or most + 1) > most
    hits = list(_hits(text, matches[-most:] if search.last else matches, start, search))
    kept = within(hits, search)
    end = text.bytes_between(max(start, text.end.bytes - _CONTEXT_BYTES), text.end.bytes)
    unfinished = end.rpartition(b"\n")[2].decode(errors="ignore")
    return Found(
        hits=kept, more=more or kept != hits, end=text.end.chars, last_line=text.end.chars - len(unfinished)
    )


def within(hits: list[Hit], search: Search) -> list[Hit]:
    """Those that there is room for, and at least one."""
    kept, room = list[Hit](), search.chars
    for hit in (hits[::-1] if search.last else hits)[:MOST_HITS]:
        if (room := room - len(hit.text)) < 0 and kept:
            break
        kept.append(hit)
    return kept[::-1] if search.last else kept


def _matches(text: IndexedText, search: Search, start: int) -> list[tuple[int, int]]:
    """The offset of each line, and of the match in it."""
    if isinstance(text.data, io.BytesIO):
        program = [sys.executable, "-P", str(Path(__file__).with_name("line_matcher.py")), search.pattern]
        reports = _REPORT.finditer(_run(program, text.bytes_between(start, text.end.bytes), search))
    else:
        program = [*_RIPGREP, "--no-line-number", "--regex-size-limit=10M", f"--regexp={search.pattern}"]
        program += [] if search.last else [f"--max-count={MOST_HITS + 1}"]
        with open(text.data.name, "rb", buffering=0) as file:  # noqa: PTH123 (a buffer would hide the seek)
            file.seek(start)
            # Given a name, ripgrep maps the file, which is quicker than reading it.
            program += ["-" if start else file.name]
            reports = _RIPGREP_REPORT.finditer(_run(program, file.fileno(), search))
    return [(start + int(each["offset"]), int(each["column"])) for each in reports]


def _run(program: list[str], source: bytes | int, search: Search) -> bytes:
    """The first or the last of what it prints, in whole lines."""
    room, printed = (MOST_HITS + 1) * _LONGEST_REPORT, b""
    pipe, env = subprocess.PIPE, os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    stdin = source if isinstance(source, int) else pipe
    with subprocess.Popen(program, stdin=stdin, stdout=pipe, stderr=pipe, env=env) as process:
        assert process.stdout and process.stderr
        if process.stdin and isinstance(source, bytes):
            threading.Thread(target=_feed, args=(os.dup(process.stdin.fileno()), source)).start()
            process.stdin.close()
        timer = threading.Timer(SECONDS, process.kill)
        timer.start()
        try:
            while piece := process.stdout.read(room):
                printed += piece
                if len(printed) > room and not search.last:
                    process.kill()
                    return printed
                if len(printed) > room:
                    printed = printed[-room:].partition(b"\n")[2]
            complaint = process.stderr.read().decode(errors="replace")
        finally:
            timer.cancel()
    if process.returncode < 0:
        raise UsageError(f"the search was stopped after {SECONDS} s: use a simpler pattern")
    if process.returncode == 2 and not complaint.startswith("rg: /"):
        raise UsageError(_explained(complaint))
    if complaint:
        raise OSError(complaint)
    return printed


def _feed(pipe: int, data: bytes) -> None:
    with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
        file.write(data)


def _explained(complaint: str) -> str:
    """ripgrep ends some complaints by advising a flag of its own."""
    cause = complaint.partition("\n\nConsider")[0].strip().rpartition("\n")[2]
    return (
        f"pattern is not a regular expression that can match a line ({re.sub('^(rg|error): ', '', cause)}). "
        r"The syntax is ripgrep's: put \ before any of ()[]{}.*+?|^$ that is meant as it stands"
    )


def _hits(text: IndexedText, matches: list[tuple[int, int]], shown_to: int, search: Search) -> Iterator[Hit]:
    """No line is given twice."""
    room = search.chars
    for (offset, column), (following, _) in zip_longest(matches, matches[1:], fillvalue=(text.end.bytes, 0)):
        start = max(shown_to, offset - _CONTEXT_BYTES)
        before = io.BytesIO(text.bytes_between(start, offset)).readlines()[start > shown_to :]
        at = offset - sum(map(len, before[-_CONTEXT_LINES:]))
        first, rows, after, matched = text.place_at(at), [], 0, ""
        number = first.lines + 1
        while at < following and after <= _CONTEXT_LINES and (line := text.line_at(at)):
            shown = _clipped(line, column if at == offset else 0)
            matched = shown if at == offset else matched
            rows.append(f"{number}{':' if at == offset else '-'}{shown}\n")
            number += not line.endswith(BREAK)
            after += at >= offset
            at += len(line)
        shown_to = at
        yield Hit(line=matched, text="".join(rows), start=first.chars, stop=text.place_at(at).chars)
        if (room := room - sum(map(len, rows))) < -search.chars and not search.last:
            return


def _clipped(line: bytes, column: int) -> str:
    line = line.removesuffix(BREAK).removesuffix(b"\n")
    start = max(0, min(column - _BEFORE_MATCH, len(line) - _LONGEST_LINE))
    stop = start + _LONGEST_LINE
    return "…" * bool(start) + line[start:stop].decode(errors="ignore") + "…" * (stop < len(line))

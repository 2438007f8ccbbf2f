"""Has ripgrep search given files, and turns what it prints into lines for a model."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import IO

from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.common.programs import read_from
from reprieve_workers.tools.common.secrecy import masker
from reprieve_workers.tools.search.walk import RIPGREP, Walk

MAX_COLUMNS = 500
_BEFORE_MATCH = 200
_BATCH_CHARS = 30_000  # At four bytes a character, still well inside every system's limit on arguments.
# One thread keeps the files' order, which pages need. With mmap, a late NUL byte would go unnoticed.
_OPTIONS = ("--threads=1", "--no-mmap", "--line-buffered", "--with-filename", "--no-heading", "--null")
_BINARY = re.compile(rb"\./(.*): binary file matches \(found .* offset \d+\)\r?\n", re.DOTALL)
_NUMBERED = re.compile(rb"(\d+)(?:(-)|:(?:(\d+):)?)")
_CARRIAGE_RETURN = re.compile(r"\r|(?<!\\)(?:\\\\)*\\(?:r|[xu]\{?0*[dD]\b)")


def match_options(pattern: str, literal: bool, ignore_case: bool) -> list[str]:
    # --crlf lets `$` match before a CRLF, but it forbids searching for the CR itself.
    wants_cr = "\r" in pattern if literal else bool(_CARRIAGE_RETURN.search(pattern))
    flags = {"--fixed-strings": literal, "--ignore-case": ignore_case, "--crlf": not wants_cr}
    return ["--regexp", pattern, *(flag for flag, wanted in flags.items() if wanted)]


def search(walk: Walk, names: Iterable[str], options: list[str]) -> Generator[str, None, None]:
    """Files that cannot be read, and a search that was stopped, are noted in `walk`."""
    describe = _count if "--count" in options else _numbered_line
    for batch in _batches(names):
        with read_from([*RIPGREP, *_OPTIONS, *options, "--", *batch], walk.root) as ripgrep:
            yield from _lines(ripgrep.stdout, walk, describe)
        if ripgrep.exit_code < 0 or walk.context.cancelled.is_set():
            walk.stopped = True
            return
        if ripgrep.exit_code > 1:
            complaint = ripgrep.complaint.removeprefix("rg: ")
            if not complaint.startswith("./"):
                raise ToolError(f"the search failed: {_in_our_terms(complaint)}")
            walk.problems.append(walk.label(complaint[2:].partition("\n")[0]))


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for name in names:
        if size > _BATCH_CHARS:
            yield batch
            batch, size = [], 0
        batch.append(f"./{name}")  # The ./ keeps a file named `-` from meaning standard input.
        size += len(name) + 10
    yield batch or [os.devnull]  # A bad pattern is an error even where there are no files.


def _lines(output: IO[bytes], walk: Walk, describe: Callable[[bytes], str]) -> Iterator[str]:
    record = b""
    for line in output:
        record += line
        name, nul, rest = record.partition(b"\0")
        if nul:
            yield walk.label(os.fsdecode(name[2:])) + describe(rest.removesuffix(b"\n").removesuffix(b"\r"))
        elif binary := _BINARY.fullmatch(record):
            yield f"{walk.label(os.fsdecode(binary[1]))}: matches, but is not shown: the file has NUL bytes"
        elif record.rstrip() == b"--":
            yield "--"
        else:
            continue  # The name has a line break in it.
        record = b""


def _count(rest: bytes) -> str:
    return f":{rest.decode()}"


def _numbered_line(rest: bytes) -> str:
    found = _NUMBERED.match(rest)
    assert found
    line, mark = rest[found.end() :], "-" if found[2] else ":"
    text = line.decode(errors="replace")
    if len(text) > MAX_COLUMNS:
        # The worker would not recognise a secret that the cut had halved.
        text = masker().text(text)
        column = len(masker().text(line[: int(found[3] or 1) - 1].decode(errors="replace")))
        start = max(0, min(column - _BEFORE_MATCH, len(text) - MAX_COLUMNS))
        end = start + MAX_COLUMNS
        text = f"{text[start:end]} [characters {start + 1:,} to {end:,} of {len(text):,}]"
    return f"{mark}{found[1].decode()}{mark}{text}"


def _in_our_terms(complaint: str) -> str:
    """ripgrep ends some complaints by advising one of its flags, which these tools do not take."""
    cause, _, advice = complaint.partition("\n\nConsider enabling")
    if "--multiline" in advice:
        return f"{cause}. A pattern matches within one line: search for one, and read around the hit"
    if advice:
        return f"{cause}. Use a simpler pattern"
    return f"{cause}. For plain text, pass literal=true" if "regex parse error" in cause else cause

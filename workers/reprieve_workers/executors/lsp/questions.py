"""The four tools: their arguments, and their answers as text.

Files and replies can be large, so whatever goes through them runs in a thread.
"""

import asyncio
import heapq
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from reprieve_scheduler.masking import Masker
from reprieve_workers.executors.lsp.project import Project
from reprieve_workers.executors.lsp.sources import from_utf16, lines_of, path_of, read_source, to_utf16
from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.common.paths import WorkspacePath

_MOST_LISTED = 200
_MOST_NAMED = 5
_LONGEST_LINE = 200
_WORD_CHARACTER = re.compile(r"\w")
_UNSURE = (
    "[This tool cannot be sure: the language server did not say that it had finished checking. "
    "Run the project's own checker or compiler to be certain.]"
)
_SEVERITIES = {1: "error", 2: "warning", 3: "note", 4: "hint"}


class AboutFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: WorkspacePath


class AboutSymbol(AboutFile):
    line: int = Field(ge=1, description="From 1.")
    symbol: str | None = Field(None, min_length=1, description="The name on that line. Or give `column`.")
    column: int | None = Field(None, ge=1, description="In characters, from 1.")


@dataclass(frozen=True)
class Subject:
    project: Project
    workspace: Path
    path: Path
    lines: list[str]
    masker: Masker
    hidden: list[Path]

    async def ask(self, method: str, about: AboutSymbol, **params: Any) -> Any:
        position = await asyncio.to_thread(self.position, about)
        return await self.project.ask(f"textDocument/{method}", self.path, position=position, **params)

    def name_of(self, path: Path) -> Path:
        return path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path

    def position(self, about: AboutSymbol) -> dict[str, int]:
        if about.line > len(self.lines):
            raise ToolError(f"{about.path} has no line {about.line}")
        line = self.lines[about.line - 1]
        if about.column:
            column = about.column - 1
        elif not about.symbol:
            raise ToolError("give the `symbol` on that line, or its `column`")
        elif end := _end_of_word(line, about.symbol):
            column = end - 1  # So that `a.b` asks about `b`.
        else:
            symbol, shown = (self.masker.cut(each, _LONGEST_LINE) for each in (about.symbol, line.strip()))
            raise ToolError(f"{symbol!r} is not on line {about.line}: {shown}")
        return {"line": about.line - 1, "character": to_utf16(line, column)}


async def definition(subject: Subject, about: AboutSymbol) -> str:
    """Find where a symbol is defined, through the language server."""
    found = await subject.ask("definition", about)
    return await asyncio.to_thread(_places, subject, found) or "No definition found."


async def references(subject: Subject, about: AboutSymbol) -> str:
    """List every use of a symbol in the workspace, through the language server."""
    found = await subject.ask("references", about, context={"includeDeclaration": True})
    return await asyncio.to_thread(_places, subject, found) or "No references found."


async def hover(subject: Subject, about: AboutSymbol) -> str:
    """Show a symbol's type and documentation, through the language server."""
    found = await subject.ask("hover", about)
    parts = _as_list(found and found["contents"])
    text = "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts)
    return text.strip() or "Nothing is known about it."


async def diagnostics(subject: Subject, about: AboutFile) -> str:
    """List a file's errors and warnings, through the language server."""
    found, is_final = await subject.project.diagnostics(subject.path)
    return await asyncio.to_thread(_findings, subject, about.path, found, is_final)


def _findings(subject: Subject, name: str, found: list[dict[str, Any]], is_final: bool) -> str:
    distinct = {}
    for each in found:
        code = f" [{each['code']}]" if each.get("code") else ""
        severity = _SEVERITIES.get(each.get("severity", 1), "error")
        message = each["message"]["value"] if isinstance(each["message"], dict) else each["message"]
        start = each["range"]["start"]
        distinct[start["line"], start["character"], f"{severity}: {message}{code}"] = each["range"]
    entries = []
    for key in heapq.nsmallest(_MOST_LISTED, distinct):
        line, column, _ = _spot(subject.lines, distinct[key])
        entries.append(f"{name}:{line}:{column}: {key[2]}")

    notes = []
    if others := subject.project.others_with_errors(subject.path):
        names = ", ".join(str(subject.name_of(path)) for path in others[:_MOST_NAMED])
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        notes.append(f"[There are errors in {names}{more}, which may hide others in this file.]")
    # A list with an error in it cannot be taken for a clean file.
    if not is_final and not any(text.startswith("error") for *_, text in distinct):
        notes.append(_UNSURE)
    is_doubtful = notes or subject.project.connection.trouble
    empty = "Nothing was reported for this file." if is_doubtful else "No problems."
    return "\n".join([_listing(entries, len(distinct)) or empty, *notes])


Question = Callable[[Subject, Any], Awaitable[str]]
QUESTIONS: dict[str, tuple[type[AboutFile], Question]] = {
    "lsp_definition": (AboutSymbol, definition),
    "lsp_references": (AboutSymbol, references),
    "lsp_hover": (AboutSymbol, hover),
    "lsp_diagnostics": (AboutFile, diagnostics),
}


def _end_of_word(line: str, word: str) -> int | None:
    """Not a regular expression, whose search of a long line would keep every other thread waiting."""
    start = -1
    while (start := line.find(word, start + 1)) >= 0:
        end = start + len(word)
        if not (start and _WORD_CHARACTER.match(line, start - 1)) and not _WORD_CHARACTER.match(line, end):
            return end
    return None


def _uri_of(place: dict[str, Any]) -> str:
    return str(place.get("uri") or place["targetUri"])


def _as_list(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer] if answer else []


def _spot(lines: list[str], span: dict[str, Any]) -> tuple[int, int, str]:
    index, units = span["start"]["line"], span["start"]["character"]
    text = lines[index] if index < len(lines) else ""
    return index + 1, (from_utf16(text, units) if text else units) + 1, text


def _places(subject: Subject, answer: Any) -> str:
    @lru_cache(maxsize=1)
    def source(path: Path) -> list[str]:
        with suppress(OSError, ToolError):  # Files outside the workspace are named, never read.
            real = path.resolve()
            if real.is_relative_to(subject.workspace) and real.is_file() and real not in subject.hidden:
                return lines_of(read_source(real))
        return []

    places, entries = _as_list(answer), []
    for place in sorted(places[:_MOST_LISTED], key=_uri_of):
        path = path_of(uri := _uri_of(place))
        line, column, text = _spot(source(path), place.get("range") or place["targetSelectionRange"])
        name = subject.name_of(path) if uri.startswith("file:") else uri
        shown = subject.masker.cut(text.strip(), _LONGEST_LINE)
        entries.append((str(name), line, f"{name}:{line}:{column}: {shown}".rstrip(": ")))
    return _listing([text for *_, text in sorted(entries)], len(places))


def _listing(entries: list[str], total: int) -> str:
    more = [f"[Incomplete: {total - _MOST_LISTED} more.]"] if total > _MOST_LISTED else []
    return "\n".join([*entries[:_MOST_LISTED], *more])

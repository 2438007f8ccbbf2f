"""The four tools: their arguments, and their answers as text."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from reprieve_workers.executors.lsp.project import Project
from reprieve_workers.executors.lsp.sources import from_utf16, lines_of, path_of, read_source, to_utf16
from reprieve_workers.tools.context import ToolError
from reprieve_workers.tools.paths import WorkspacePath

_MOST_LISTED = 200
_MOST_NAMED = 5
_LONGEST_LINE = 200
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
        elif found := re.search(rf"(?<!\w){re.escape(about.symbol)}(?!\w)", line):
            column = found.end() - 1  # So that `a.b` asks about `b`.
        else:
            raise ToolError(f"{about.symbol!r} is not on line {about.line}: {line.strip()[:_LONGEST_LINE]}")
        return {"line": about.line - 1, "character": to_utf16(line, column)}


async def definition(subject: Subject, about: AboutSymbol) -> str:
    """Find where a symbol is defined, through the language server."""
    found = await subject.project.ask(
        "textDocument/definition", subject.path, position=subject.position(about)
    )
    return _places(subject, found) or "No definition found."


async def references(subject: Subject, about: AboutSymbol) -> str:
    """List every use of a symbol in the workspace, through the language server."""
    params = {"position": subject.position(about), "context": {"includeDeclaration": True}}
    found = await subject.project.ask("textDocument/references", subject.path, **params)
    return _places(subject, found) or "No references found."


async def hover(subject: Subject, about: AboutSymbol) -> str:
    """Show a symbol's type and documentation, through the language server."""
    found = await subject.project.ask("textDocument/hover", subject.path, position=subject.position(about))
    parts = _as_list(found and found["contents"])
    text = "\n\n".join(part if isinstance(part, str) else part["value"] for part in parts)
    return text.strip() or "Nothing is known about it."


async def diagnostics(subject: Subject, about: AboutFile) -> str:
    """List a file's errors and warnings, through the language server."""
    entries = set()
    for each in await subject.project.diagnostics(subject.path):
        line, column, _ = _spot(subject.lines, each["range"])
        code = f" [{each['code']}]" if each.get("code") else ""
        severity = _SEVERITIES.get(each.get("severity", 1), "error")
        message = each["message"]["value"] if isinstance(each["message"], dict) else each["message"]
        entries.add((line, f"{about.path}:{line}:{column}: {severity}: {message}{code}"))
    listing = _listing([text for _, text in sorted(entries)], len(entries))
    if others := subject.project.others_with_errors(subject.path):
        names = ", ".join(str(subject.name_of(path)) for path in others[:_MOST_NAMED])
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        note = f"[There are errors in {names}{more}, which may hide others in this file.]"
        return f"{listing or 'Nothing was reported for this file.'}\n{note}"
    if subject.project.connection.trouble:
        return listing or "Nothing was reported for this file."
    return listing or "No problems."


Question = Callable[[Subject, Any], Awaitable[str]]
QUESTIONS: dict[str, tuple[type[AboutFile], Question]] = {
    "lsp_definition": (AboutSymbol, definition),
    "lsp_references": (AboutSymbol, references),
    "lsp_hover": (AboutSymbol, hover),
    "lsp_diagnostics": (AboutFile, diagnostics),
}


def _as_list(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer] if answer else []


def _spot(lines: list[str], span: dict[str, Any]) -> tuple[int, int, str]:
    index, units = span["start"]["line"], span["start"]["character"]
    text = lines[index] if index < len(lines) else ""
    return index + 1, (from_utf16(text, units) if text else units) + 1, text.strip()[:_LONGEST_LINE]


def _places(subject: Subject, answer: Any) -> str:
    @cache
    def source(path: Path) -> list[str]:
        with suppress(OSError, ToolError):  # Files outside the workspace are named, never read.
            if (real := path.resolve()).is_relative_to(subject.workspace) and real.is_file():
                return lines_of(read_source(real))
        return []

    places, entries = _as_list(answer), []
    for place in places[:_MOST_LISTED]:
        path = path_of(uri := place.get("uri") or place["targetUri"])
        line, column, text = _spot(source(path), place.get("range") or place["targetSelectionRange"])
        name = subject.name_of(path) if uri.startswith("file:") else uri
        entries.append((str(name), line, f"{name}:{line}:{column}: {text}".rstrip(": ")))
    return _listing([text for *_, text in sorted(entries)], len(places))


def _listing(entries: list[str], total: int) -> str:
    more = [f"[Incomplete: {total - _MOST_LISTED} more.]"] if total > _MOST_LISTED else []
    return "\n".join([*entries[:_MOST_LISTED], *more])

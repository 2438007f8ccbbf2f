"""One workspace as its language server knows it, kept in step with the disk."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprieve_policies.quantities import format_duration
from reprieve_scheduler.settings.servers import LanguageServer
from reprieve_workers.executors.lsp import tsserver
from reprieve_workers.executors.lsp.connection import SETTLING, Connection
from reprieve_workers.executors.lsp.sources import Stamps, path_of, read_source, stamps_in
from reprieve_workers.tools.context import ToolError

_MOST_OPEN = 50
_DOUBT_CLEAN_FOR = 1.0
_CHECK_BEGINS_WITHIN = 2.0
_CREATED, _CHANGED, _DELETED = 1, 2, 3
# Where one server serves several languages. Otherwise the name of its table in the settings is used.
_LANGUAGES = {
    ".ts": "typescript",
    ".tsx": "typescriptreact",
    ".mts": "typescript",
    ".cts": "typescript",
    ".js": "javascript",
    ".mjs": "javascript",
    ".cjs": "javascript",
    ".jsx": "javascriptreact",
    ".py": "python",
    ".rs": "rust",
    ".go": "go",
    ".c": "c",
    ".cpp": "cpp",
}


@dataclass
class _Document:
    text: str
    version: int
    diagnostics: list[dict[str, Any]] | None = None
    """None until the server has published those of this version."""
    was_reported: bool = False
    is_saved: bool = False
    """The server has been told to check it since the workspace last changed."""


class Project:
    def __init__(self, connection: Connection, server: LanguageServer, workspace: Path) -> None:
        self.connection, self._server, self._workspace = connection, server, workspace
        connection.on_diagnostics = self._hear_diagnostics
        self._open: dict[Path, _Document] = {}
        self._checked: dict[Path, list[dict[str, Any]]] = {}
        """What a server that is asked for diagnostics pushes besides, such as a compiler's findings."""
        self._saving = asyncio.Lock()
        self._stamps: Stamps | None = None
        self._versions = itertools.count(1)
        self._syncing = asyncio.Lock()

    async def prepare(self, path: Path, text: str) -> None:
        """Bring the server up to date, and wait until it has caught up."""
        async with self._in_time():
            await self._idle()
        async with self._syncing:
            stamps = await asyncio.to_thread(stamps_in, self._workspace)
            self._report_changes(stamps)
            self._show(path, text)

    async def ask(self, method: str, path: Path, **params: Any) -> Any:
        params["textDocument"] = {"uri": path.as_uri()}
        answer = await self.connection.request(method, params)
        if not self.connection.work:
            return answer
        async with self._in_time():  # A server that is indexing answers from what it has so far.
            await self._idle()
        return await self.connection.request(method, params)

    async def diagnostics(self, path: Path) -> list[dict[str, Any]]:
        document = self._open[path]
        if tsserver.is_behind(self.connection):
            return await tsserver.diagnostics(self.connection, path.as_uri())
        await self._save(path, document)
        if self._is_asked:
            answer = await self.ask("textDocument/diagnostic", path)
            return [*answer["items"], *self._checked.get(path, [])]
        async with self._in_time():
            while document.diagnostics is None:
                await self._published(path, document)
                # Many publish an empty or partial list first.
                await asyncio.sleep(SETTLING if document.diagnostics else _DOUBT_CLEAN_FOR)
                await self._idle()
        return document.diagnostics

    def others_with_errors(self, path: Path) -> list[Path]:
        """A compiler may stop at these, before it comes to `path`."""
        return sorted(
            other
            for other, found in self._checked.items()
            if other != path and other.exists() and any(each.get("severity") == 1 for each in found)
        )

    @property
    def _is_asked(self) -> bool:
        return self.connection.capability("diagnosticProvider") not in (None, False)

    async def _save(self, path: Path, document: _Document) -> None:
        """Some servers run their full check, such as `cargo check`, only when a file is saved."""
        connection = self.connection
        if connection.capability("textDocumentSync", "save") in (None, False):
            return
        async with self._saving:
            if not document.is_saved:
                params: dict[str, Any] = {"textDocument": {"uri": path.as_uri()}}
                if connection.capability("textDocumentSync", "save", "includeText"):
                    params["text"] = document.text
                begun, stamps = connection.works_begun, self._stamps
                connection.notify("textDocument/didSave", params)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECK_BEGINS_WITHIN):
                        await connection.until(lambda: connection.works_begun > begun)
                document.is_saved = stamps == self._stamps
            async with self._in_time():
                # One piece of work often leads to the next, and findings may follow the end of the last.
                while connection.work:
                    await self._idle()
                    await asyncio.sleep(SETTLING)

    async def _published(self, path: Path, document: _Document) -> None:
        try:
            async with asyncio.timeout(_DOUBT_CLEAN_FOR if document.was_reported else None):
                await self.connection.until(lambda: document.diagnostics is not None)
        except TimeoutError:
            # Some say nothing of a file whose verdict stands, but all report on one that is opened.
            async with self._syncing:
                if self._open.get(path) is document:
                    self._close(path)
                    await asyncio.sleep(SETTLING)  # Closing may bring an empty list, which means nothing.
                    self._announce(path, document)
            document.was_reported = False
            await self._published(path, document)

    async def _idle(self) -> None:
        await self.connection.until(lambda: not self.connection.work)

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._server.ready_within):
                yield
        except TimeoutError:
            doing = ", ".join(self.connection.work.values()) or "yet to report on this file"
            waited = format_duration(self._server.ready_within)
            raise ToolError(
                f"the {self.connection.name} language server is not ready after {waited} ({doing}), "
                "so nothing is known yet: try again shortly"
            ) from None

    def _report_changes(self, stamps: Stamps) -> None:
        before, self._stamps = stamps if self._stamps is None else self._stamps, stamps
        kinds = dict.fromkeys(before.keys() - stamps.keys(), _DELETED)
        kinds |= {p: _CHANGED if p in before else _CREATED for p in stamps if stamps[p] != before.get(p)}
        if not kinds:
            return
        changes = [{"uri": Path(path).as_uri(), "type": kind} for path, kind in kinds.items()]
        self.connection.notify("workspace/didChangeWatchedFiles", {"changes": changes})
        for path, document in list(self._open.items()):
            document.diagnostics, document.is_saved = None, False  # They may depend on what changed.
            if str(path) in kinds:
                try:
                    self._show(path, read_source(path))
                except (OSError, ToolError):
                    self._close(path)

    def _show(self, path: Path, text: str) -> None:
        document, version = self._open.pop(path, None), next(self._versions)
        if not document:
            self._announce(path, _Document(text, version))
            return
        self._open[path] = document
        if document.text != text or document.diagnostics is None:
            document.is_saved &= document.text == text
            document.text, document.version, document.diagnostics = text, version, None
            named = {"uri": path.as_uri(), "version": version}
            self.connection.notify(
                "textDocument/didChange", {"textDocument": named, "contentChanges": [{"text": text}]}
            )

    def _announce(self, path: Path, document: _Document) -> None:
        language = _LANGUAGES.get(path.suffix.lower(), self.connection.name)
        item = {
            "uri": path.as_uri(),
            "version": document.version,
            "languageId": language,
            "text": document.text,
        }
        self.connection.notify("textDocument/didOpen", {"textDocument": item})
        self._open[path] = document
        if len(self._open) > _MOST_OPEN:
            self._close(next(iter(self._open)))

    def _close(self, path: Path) -> None:
        del self._open[path]
        self.connection.notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})

    def _hear_diagnostics(self, params: dict[str, Any]) -> None:
        path = path_of(params["uri"])
        if self._is_asked:
            # These stand until they are replaced, whatever version they were sent for.
            self._checked[path] = list(params["diagnostics"] or [])
        document = self._open.get(path)
        if document and params.get("version") in (None, document.version):
            document.diagnostics, document.was_reported = params["diagnostics"] or [], True

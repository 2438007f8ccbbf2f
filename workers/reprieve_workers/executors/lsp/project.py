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
from reprieve_workers.executors.lsp.sources import Stamps, changes_between, path_of, read_source, stamps_in
from reprieve_workers.tools.authoring.context import ToolError

_MOST_OPEN = 50
_DOUBT_CLEAN_FOR = 1.0
_CHECK_BEGINS_WITHIN = 2.0
_CHANGES_A_MESSAGE = 10_000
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
    works_before: int = 0
    """How many pieces of work the server had begun by then. Only a later one can have checked it."""


class Project:
    def __init__(self, connection: Connection, server: LanguageServer, workspace: Path) -> None:
        self.connection, self._server, self._workspace = connection, server, workspace
        connection.on_diagnostics = self._hear_diagnostics
        self._open: dict[Path, _Document] = {}
        self._checked: dict[Path, list[dict[str, Any]]] = {}
        """What a server that is asked for diagnostics pushes besides, such as a compiler's findings."""
        self._checks_besides = self._ignores_saves = False
        self._saving = asyncio.Lock()
        self._stamps: Stamps | None = None
        self._versions = itertools.count(1)
        self._syncing = asyncio.Lock()

    async def prepare(self, path: Path, text: str) -> None:
        """Bring the server up to date, and wait until it has caught up."""
        async with self._in_time():
            await self._idle()
        async with self._syncing:
            await self._report_changes()
            self._show(path, text)

    async def ask(self, method: str, path: Path, **params: Any) -> Any:
        params["textDocument"] = {"uri": path.as_uri()}
        answer = await self.connection.request(method, params)
        if not self.connection.work:
            return answer
        async with self._in_time():  # A server that is indexing answers from what it has so far.
            await self._idle()
        return await self.connection.request(method, params)

    async def diagnostics(self, path: Path) -> tuple[list[dict[str, Any]], bool]:
        """What the server has found, and whether it is known to have finished looking."""
        document = self._open[path]
        if tsserver.is_behind(self.connection):
            return await tsserver.diagnostics(self.connection, path.as_uri()), True
        await self._save(path, document)
        if self._is_asked:
            answer = await self.ask("textDocument/diagnostic", path)
            found = [*answer["items"], *self._checked.get(path, [])]
            return found, not self._checks_besides or self._was_checked(document)
        async with self._in_time():
            while document.diagnostics is None:
                await self._published(path, document)
                # Many publish an empty or partial list first.
                await asyncio.sleep(SETTLING if document.diagnostics else _DOUBT_CLEAN_FOR)
                await self._idle()
        return document.diagnostics, self._was_checked(document)

    def others_with_errors(self, path: Path) -> list[Path]:
        """A compiler may stop at these, before it comes to `path`."""
        return sorted(
            other
            for other, found in self._checked.copy().items()
            if other != path and other.exists() and any(each.get("severity") == 1 for each in found)
        )

    @property
    def _is_asked(self) -> bool:
        return self.connection.capability("diagnosticProvider") not in (None, False)

    def _was_checked(self, document: _Document) -> bool:
        """A pushed list may be the first of several. Only the end of announced work says that it is not."""
        return self.connection.works_begun > document.works_before and not self.connection.work

    async def _save(self, path: Path, document: _Document) -> None:
        """Some servers run their full check, such as `cargo check`, only when a file is saved."""
        connection = self.connection
        # The protocol's older form is a number, which implies saves, whether or not they matter.
        is_implied = connection.capability("textDocumentSync") in (1, 2)
        if not is_implied and connection.capability("textDocumentSync", "save") in (None, False):
            return
        async with self._saving:
            if not document.is_saved:
                params: dict[str, Any] = {"textDocument": {"uri": path.as_uri()}}
                if connection.capability("textDocumentSync", "save", "includeText"):
                    params["text"] = document.text
                begun, stamps = connection.works_begun, self._stamps
                connection.notify("textDocument/didSave", params)
                is_brief = is_implied and self._ignores_saves and not self._checks_besides
                with suppress(TimeoutError):
                    async with asyncio.timeout(SETTLING if is_brief else _CHECK_BEGINS_WITHIN):
                        await connection.until(lambda: connection.works_begun > begun)
                self._ignores_saves = connection.works_begun == begun
                document.is_saved = stamps is self._stamps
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

    async def _report_changes(self) -> None:
        stamps = await asyncio.to_thread(stamps_in, self._workspace)
        if self._stamps is None:
            self._stamps = stamps
        kinds = await asyncio.to_thread(changes_between, self._stamps, stamps)
        if not kinds:
            return
        changes = ({"uri": uri, "type": kind} for uri, kind in kinds.items())
        while some := list(itertools.islice(changes, _CHANGES_A_MESSAGE)):
            self.connection.notify("workspace/didChangeWatchedFiles", {"changes": some})
            await asyncio.sleep(0)
        for path, document in list(self._open.items()):
            self._doubt(document)  # It may depend on what changed.
            if path.as_uri() in kinds:
                try:
                    self._show(path, await asyncio.to_thread(read_source, path))
                except (OSError, ToolError):
                    self._close(path)
        self._stamps = stamps  # Last, so that the next call makes up for one that was cancelled.

    def _doubt(self, document: _Document) -> None:
        document.diagnostics, document.is_saved = None, False
        document.works_before = self.connection.works_begun

    def _show(self, path: Path, text: str) -> None:
        document, version = self._open.pop(path, None), next(self._versions)
        if not document:
            self._announce(path, _Document(text, version, works_before=self.connection.works_begun))
            return
        self._open[path] = document
        if document.text != text:
            self._doubt(document)
        if document.diagnostics is None:
            document.text, document.version = text, version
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
            if self._checked[path] and path.name.lower().endswith(self._server.extensions):
                self._checks_besides = True
        document = self._open.get(path)
        if document and params.get("version") in (None, document.version):
            document.diagnostics, document.was_reported = params["diagnostics"] or [], True

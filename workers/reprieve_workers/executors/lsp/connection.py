"""The protocol with one language server: requests, and whether it is ready to be believed."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprieve_scheduler.settings.servers import LanguageServer
from reprieve_workers.executors.lsp.framing import TooLarge, framed, read_message
from reprieve_workers.processes.server_process import ServerProcess
from reprieve_workers.tools.authoring.context import DependencyError, ToolError

log = logging.getLogger("reprieve.worker")

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""

_NO_SUCH_METHOD, _INVALID_PARAMS = -32601, -32602
_LONGEST_ERROR = 2000
_MOST_SETTINGS_ASKED = 1000
# Request cancelled, content modified, and server cancelled: each means "ask again".
_ASK_AGAIN = (-32800, -32801, -32802)
SETTLING = 0.25
"""How long a server gets to announce work that follows from what it was just told."""

_ONLY_ACKNOWLEDGED = (
    "window/workDoneProgress/create",
    "window/showMessageRequest",
    "client/unregisterCapability",
    "workspace/diagnostic/refresh",
)
_CAPABILITIES = {
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": True},
        "definition": {},
        "references": {},
    },
    # rust-analyzer's own way to say that it is loading, or could not load the project.
    "experimental": {"serverStatusNotification": True},
}


class Connection:
    def __init__(
        self, name: str, server: LanguageServer, workspace: Path, start: Callable[[], ServerProcess]
    ) -> None:
        self.name, self._server, self._workspace = name, server, workspace
        self.capabilities: dict[str, Any] = {}
        self.on_diagnostics: Callable[[dict[str, Any]], None] = lambda _: None
        self.work: dict[object, str] = {"start": "starting"}
        """What the server has said it is busy with."""
        self.works_begun = 0
        self.trouble: str | None = None
        """Why its answers may be incomplete."""
        self._news = asyncio.Event()
        self._failure: str | None = None
        self._writer: asyncio.WriteTransport | None = None
        self._ids = itertools.count(1)
        self._replies: dict[str, dict[str, Any] | None] = {}
        """None for a request that is still unanswered."""
        self._handlers = self._make_handlers()
        self._holder = asyncio.create_task(self._hold(start))

    @property
    def alive(self) -> bool:
        return self._failure is None

    async def close(self) -> None:
        if self.alive:
            self._holder.cancel()
        await asyncio.wait([self._holder])

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self._send(method=method, params=params)

    def capability(self, *path: str) -> Any:
        return _dig(self.capabilities, path)

    async def until(self, condition: Callable[[], object]) -> None:
        while self.alive and not condition():
            await self._news.wait()
        if not self.alive:
            raise DependencyError(f"the {self.name} language server stopped: {self._failure}")

    async def request(self, method: str, params: dict[str, Any]) -> Any:
        while True:
            reply = await self._exchange(next(self._ids), method, params)
            if not (error := reply.get("error")):
                return reply.get("result")
            if _dig(error, ["code"]) not in _ASK_AGAIN:
                words = str(_dig(error, ["message"]) or error)[:_LONGEST_ERROR]
                raise ToolError(f"the {self.name} language server answered: {words}")
            await asyncio.sleep(SETTLING)

    async def _exchange(self, id: int, method: str, params: dict[str, Any]) -> dict[str, Any]:
        self._replies[str(id)] = None
        self._send(id=id, method=method, params=params)
        try:
            await self.until(lambda: self._replies[str(id)])
        except asyncio.CancelledError:
            self.notify("$/cancelRequest", {"id": id})
            asyncio.get_running_loop().call_later(self._server.ready_within, self._stop_unless_answered, id)
            raise
        return self._replies.pop(str(id)) or {}

    def _stop_unless_answered(self, id: int) -> None:
        """Even a cancelled request must be answered, so a server that does not has hung."""
        if not self._replies.pop(str(id)) and self.alive:
            self._failure = "it had hung, and the next call starts another"
            self._holder.cancel()

    def _send(self, **fields: Any) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(framed(**fields))

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            self._hear(await read_message(reader))
        except TooLarge as error:
            problem = f"{error.args[0]:,} bytes, which is too large to read"
            if None not in self._replies.values():
                self.trouble = f"The language server sent a report of {problem}."
            self._hear({"error": problem})

    def _hear(self, message: dict[str, Any]) -> None:
        if "method" in message and not message.keys() & {"result", "error"}:
            answer = self._handle(str(message["method"]), message.get("params"))
            if isinstance(message.get("id"), int | str):
                self._send(id=message["id"], **answer)
        elif message.get("id") is None and message.get("error"):
            # It could be for any open request. They only read, so failing them all loses nothing.
            self._replies = {id: reply or message for id, reply in self._replies.items()}
        elif (id := str(message.get("id"))) in self._replies:
            self._replies[id] = message
        self._announce()

    def _handle(self, method: str, params: Any) -> dict[str, Any]:
        if method not in self._handlers:
            return {"error": {"code": _NO_SUCH_METHOD, "message": "this client has no such method"}}
        try:
            return {"result": self._handlers[method](params)}
        except MALFORMED:
            log.warning("the %s language server sent a malformed %s", self.name, method)
            return {"error": {"code": _INVALID_PARAMS, "message": "the params are malformed"}}

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def _hold(self, start: Callable[[], ServerProcess]) -> None:
        async with start() as process:
            self._writer = process.writer
            greeting = asyncio.create_task(self._initialize())
            try:
                with suppress(OSError, EOFError):
                    while True:
                        await self._listen(process.reader)
                self._failure = await process.cause_of_death()
            except ValueError as error:
                self._failure = f"it sent {error}, and the next call starts another"
            finally:
                greeting.cancel()
                self._failure = self._failure or "its connection closed"
                self._announce()

    async def _initialize(self) -> None:
        params = {
            "processId": None,
            "rootUri": self._workspace.as_uri(),
            "workspaceFolders": self._folders(),
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._server.options,
        }
        try:
            capabilities = _dig(await self.request("initialize", params), ["capabilities"])
            if not isinstance(capabilities, dict):
                raise ToolError("its answer to initialize is not valid LSP")
        except ToolError as error:
            self._holder.cancel()
            self._failure = self._failure or str(error)
            return
        self.capabilities |= capabilities
        self.notify("initialized", {})
        self.notify("workspace/didChangeConfiguration", {"settings": self._server.settings})
        await asyncio.sleep(SETTLING)
        del self.work["start"]
        self._announce()

    def _make_handlers(self) -> dict[str, Callable[[Any], Any]]:
        def progress(params: dict[str, Any]) -> None:
            key = ("progress", params["token"])
            if params["value"].get("kind") == "begin":
                self.work[key] = str(params["value"].get("title") or "working")
                self.works_begun += 1
            elif params["value"].get("kind") == "end":
                self.work.pop(key, None)

        def status(params: dict[str, Any]) -> None:
            says = f"The language server says: {params.get('message')}"
            self.trouble = None if params["health"] == "ok" else says
            if params["quiescent"]:
                self.work.pop("status", None)
            else:
                self.work["status"] = "loading the project"

        def register(params: dict[str, Any]) -> None:
            if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
                self.capabilities["diagnosticProvider"] = True

        return {
            "$/progress": progress,
            "experimental/serverStatus": status,
            "textDocument/publishDiagnostics": lambda params: self.on_diagnostics(params),
            "client/registerCapability": register,
            "workspace/configuration": lambda params: [
                self._setting(item) for item in params["items"][:_MOST_SETTINGS_ASKED]
            ],
            "workspace/workspaceFolders": lambda _: self._folders(),
            "workspace/applyEdit": lambda _: {"applied": False},
        } | dict.fromkeys(_ONLY_ACKNOWLEDGED, lambda _: None)

    def _folders(self) -> list[dict[str, str]]:
        return [{"uri": self._workspace.as_uri(), "name": self._workspace.name}]

    def _setting(self, item: dict[str, Any]) -> Any:
        return _dig(self._server.settings, filter(None, (item.get("section") or "").split(".")))


def _dig(found: Any, path: Iterable[str]) -> Any:
    for part in path:
        found = found.get(part) if isinstance(found, dict) else None
    return found

"""The protocol with one language server: requests, and whether it is ready to be believed."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from cattrs import Converter
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.protocol import (
    JsonRPCNotification,
    JsonRPCRequestMessage,
    JsonRPCResponseMessage,
    default_converter,
)

from reprieve_scheduler import ids
from reprieve_scheduler.settings.servers import LanguageServer
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.server_process import ServerProcess
from reprieve_workers.tools.context import DependencyError, ToolError

logging.getLogger("pygls").setLevel(logging.CRITICAL)  # It warns of every notification that we ignore.

# Request cancelled, content modified, and server cancelled: each means "ask again".
_ASK_AGAIN = (-32800, -32801, -32802)
SETTLING = 0.25
"""How long a server gets to announce work that follows from what it was just told."""

_CAPABILITIES = {
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": True},
        "definition": {},
        "references": {},
    },
}


def _plain_json() -> Converter:
    """pygls's typed messages would drop a whole answer over one field that a server gets wrong."""
    converter: Converter = default_converter()  # type: ignore[no-untyped-call]
    for kind in (JsonRPCRequestMessage, JsonRPCResponseMessage, JsonRPCNotification):
        converter.register_structure_hook(kind, lambda fields, kind: kind(**fields))
    return converter


class Connection:
    def __init__(
        self, name: str, server: LanguageServer, guardian: Guardian, env: Mapping[str, str], workspace: Path
    ) -> None:
        self.name, self._server, self._workspace = name, server, workspace
        self.capabilities: dict[str, Any] = {}
        self.on_diagnostics: Callable[[dict[str, Any]], None] = lambda _: None
        self.work: dict[object, str] = {"start": "starting"}
        """What the server has said it is busy with."""
        self._news = asyncio.Event()
        self._failure: str | None = None
        self._client = JsonRPCClient(converter_factory=_plain_json)
        self._answer_server()
        self._holder = asyncio.create_task(self._hold(guardian, env))

    @property
    def alive(self) -> bool:
        return self._failure is None

    async def close(self) -> None:
        if self.alive:
            self._holder.cancel()
        await asyncio.wait([self._holder])

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self._client.protocol.notify(method, params)

    async def until(self, condition: Callable[[], object]) -> None:
        while self.alive and not condition():
            await self._news.wait()
        if not self.alive:
            raise DependencyError(f"the {self.name} language server stopped: {self._failure}")

    async def request(self, method: str, params: dict[str, Any]) -> Any:
        while True:
            id = ids.new_id()
            reply = self._client.protocol.send_request(method, params, msg_id=id)
            reply.add_done_callback(lambda _: self._announce())
            try:
                await self.until(reply.done)
                return reply.result()
            except JsonRpcException as error:
                if error.code not in _ASK_AGAIN:
                    raise ToolError(f"the {self.name} language server answered: {error.message}") from None
            finally:
                if not reply.done() and self.alive:
                    self.notify("$/cancelRequest", {"id": id})
                    asyncio.get_running_loop().call_later(self._server.ready_within, self._stop_unless, reply)
            await asyncio.sleep(SETTLING)

    def _stop_unless(self, reply: "Future[Any]") -> None:
        """Even a cancelled request must be answered, so a server that does not has hung."""
        if self.alive and not reply.done():
            self._failure = "it had hung, and the next call starts another"
            self._holder.cancel()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def _hold(self, guardian: Guardian, env: Mapping[str, str]) -> None:
        async with ServerProcess(guardian, self._server.command, env, self._workspace) as process:
            self._client.protocol.set_writer(process.writer)
            greeting = asyncio.create_task(self._initialize())
            try:
                with suppress(OSError, EOFError, ValueError):
                    await run_async(self._client._stop_event, process.reader, self._client.protocol)  # noqa: SLF001
                self._failure = await process.cause_of_death()
            finally:
                greeting.cancel()
                self._failure = self._failure or "its connection closed"
                self._announce()

    async def _initialize(self) -> None:
        root = self._workspace.as_uri()
        params = {
            "processId": None,
            "rootUri": root,
            "workspaceFolders": [{"uri": root, "name": self._workspace.name}],
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._server.options,
        }
        try:
            self.capabilities |= (await self.request("initialize", params))["capabilities"]
        except ToolError as error:
            self._holder.cancel()
            self._failure = str(error)
            return
        self.notify("initialized", {})
        self.notify("workspace/didChangeConfiguration", {"settings": self._server.settings})
        await asyncio.sleep(SETTLING)
        del self.work["start"]
        self._announce()

    def _answer_server(self) -> None:
        def progress(params: dict[str, Any]) -> None:
            if params["value"].get("kind") == "begin":
                self.work[params["token"]] = params["value"].get("title") or "working"
            elif params["value"].get("kind") == "end":
                self.work.pop(params["token"], None)
                self._announce()

        def diagnostics(params: dict[str, Any]) -> None:
            self.on_diagnostics(params)
            self._announce()

        def register(params: dict[str, Any]) -> None:
            if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
                self.capabilities["diagnosticProvider"] = True

        handlers: dict[str, Callable[[Any], Any]] = {
            "$/progress": progress,
            "textDocument/publishDiagnostics": diagnostics,
            "client/registerCapability": register,
            "workspace/configuration": lambda params: [self._setting(item) for item in params["items"]],
            "window/workDoneProgress/create": lambda params: None,
            "client/unregisterCapability": lambda params: None,
            "workspace/diagnostic/refresh": lambda params: None,
        }
        for method, handler in handlers.items():
            self._client.feature(method)(handler)

    def _setting(self, item: dict[str, Any]) -> Any:
        found: Any = self._server.settings
        for part in filter(None, (item.get("section") or "").split(".")):
            found = found.get(part) if isinstance(found, dict) else None
        return found

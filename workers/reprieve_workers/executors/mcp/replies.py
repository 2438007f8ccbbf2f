"""Matches what a server writes to the requests that wait for it.

The SDK drops a reply that is malformed or names no request, and its call would wait until its hard limit.
"""

import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from mcp_types import (
    INTERNAL_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    RequestId,
    jsonrpc_message_adapter,
)

from reprieve_scheduler.encoding import to_json

log = logging.getLogger("reprieve.worker")

_OBJECT_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error|method|params)"')
_DECODER = json.JSONDecoder(strict=False)
_MOST_QUOTED = 500


def failure(id: RequestId, text: str, code: int = INTERNAL_ERROR) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=id, error=ErrorData(code=code, message=text))


class Replies:
    def __init__(self) -> None:
        self._waiting: dict[str, RequestId] = {}
        self._unclaimed: list[tuple[ErrorData, set[str]]] = []
        """Errors that name no request, each with the requests that it could be for."""
        self._since_notice: set[str] | None = None
        """The requests sent after our last notification, until an answer shows that it has been read."""

    def sent(self, message: JSONRPCMessage) -> None:
        if isinstance(message, JSONRPCRequest) and message.method != "subscriptions/listen":
            self._waiting[str(message.id)] = message.id
            if self._since_notice is not None:
                self._since_notice.add(str(message.id))
        elif isinstance(message, JSONRPCNotification):
            self._since_notice = set()
            # An error that a cancelled request may have caused must not be blamed on another.
            cancelled = str((message.params or {}).get("requestId"))
            self._waiting.pop(cancelled, None)
            self._unclaimed = [each for each in self._unclaimed if cancelled not in each[1]]

    def read_line(self, line: str) -> Iterator[JSONRPCMessage]:
        """Servers print log text around their messages, and put several messages on a line."""
        end = 0
        while start := _OBJECT_START.search(line, end):
            try:
                fields, end = _DECODER.raw_decode(line, start.start())
            except (ValueError, RecursionError):
                rest = line[start.start() :]
                if '"jsonrpc"' in rest and '"method"' not in rest[:_MOST_QUOTED]:
                    self._hold(_error_in({"error": f"a reply that is not JSON: {rest[:_MOST_QUOTED]!a}"}))
                    yield from self._claimed()
                return
            yield from self.read(fields)

    def read(self, fields: dict[str, Any]) -> Iterator[JSONRPCMessage]:
        if "method" in fields and not fields.keys() & {"result", "error"}:
            if message := _valid(fields):
                yield message
        elif "jsonrpc" in fields or ("id" in fields and fields.keys() <= {"id", "result", "error"}):
            yield from self._reply(fields)
            yield from self._claimed()

    def _reply(self, fields: dict[str, Any]) -> Iterator[JSONRPCMessage]:
        if fields.get("id") is None:
            self._hold(_error_in(fields))
        elif (id := self._waiting.pop(str(fields["id"]), None)) is not None:
            if str(id) in (self._since_notice or ()):
                self._since_notice = None
            answer = {"jsonrpc": "2.0", "id": id, "result": fields.get("result")}
            usable = None if fields.get("error") else _valid(answer)
            yield usable or JSONRPCError(jsonrpc="2.0", id=id, error=_error_in(fields))
        elif message := _valid(fields):
            yield message

    def _hold(self, error: ErrorData) -> None:
        log.warning("an MCP server sent an error that names no request: %.500s", error.message)
        if self._since_notice is None:
            self._unclaimed.append((error, set(self._waiting)))
        else:
            self._since_notice = None  # Some servers answer a notification that they do not know.

    def _claimed(self) -> Iterator[JSONRPCMessage]:
        """Blame requests only when no more are left than errors, so that a healthy call is never failed."""
        errors: list[ErrorData] = []
        self._unclaimed = [each for each in self._unclaimed if each[1] & self._waiting.keys()]
        for error, suspects in self._unclaimed:
            errors.append(error)
            left = [key for key in self._waiting if key in suspects]
            if len(left) <= len(errors):
                for key, each in zip(left, errors, strict=False):
                    yield JSONRPCError(jsonrpc="2.0", id=self._waiting.pop(key), error=each)
                errors.clear()


def _valid(fields: dict[str, Any]) -> JSONRPCMessage | None:
    try:
        return jsonrpc_message_adapter.validate_json(to_json(fields), by_name=False)
    except (ValueError, RecursionError):
        log.warning("an MCP server sent a message that is not valid JSON-RPC")
        return None


def _error_in(fields: dict[str, Any]) -> ErrorData:
    error = fields.get("error")
    if error and isinstance(message := _valid({"jsonrpc": "2.0", "id": 0, "error": error}), JSONRPCError):
        return message.error
    text = str(error or f"a reply that is not valid MCP: {fields}")[:_MOST_QUOTED]
    return ErrorData(code=INTERNAL_ERROR, message=text.encode(errors="replace").decode())

"""The language server protocol's messages on a stream: headers, a blank line, then JSON."""

import asyncio
import json
import re
from typing import Any

from reprieve_scheduler.encoding import to_json

# Not anchored at the start, because log text without a line end may come just before it.
_LENGTH = re.compile(rb"content-length: *(\d+)\s*$", re.IGNORECASE)
_LONGEST_MESSAGE = 256 * 2**20


def framed(**fields: Any) -> bytes:
    body = to_json({"jsonrpc": "2.0", **fields})
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


async def read_message(reader: asyncio.StreamReader) -> dict[str, Any]:
    """Raises EOFError at the end, and ValueError when the stream can no longer be trusted."""
    length = None
    while (line := await reader.readline()).strip() or length is None:
        if not line:
            raise EOFError
        if header := _LENGTH.search(line):
            length = int(header[1])
    if length > _LONGEST_MESSAGE:
        raise ValueError(f"a message of {length:,} bytes")
    try:
        message = json.loads((await reader.readexactly(length)).decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ValueError("a message that is not a JSON object")
    return message

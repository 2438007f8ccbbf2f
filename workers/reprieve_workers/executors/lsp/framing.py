"""The language server protocol's messages on a stream: headers, a blank line, then JSON."""

import asyncio
import json
import re
from typing import Any

from reprieve_scheduler.encoding import to_json

# Not anchored at the start, because log text without a line end may come just before it.
_LENGTH = re.compile(rb"content-length: *(\d+)\s*$", re.IGNORECASE)
_END_OF_HEADER = 100
# Parsing holds the worker's loop, even from a thread. Both limits allow some 50,000 references.
_LONGEST_MESSAGE = 8 * 2**20
_MOST_BRACKETS = 400_000
_BEYOND_BELIEF = 2**30


class TooLarge(Exception):
    """A message was passed over. The stream is still in step."""


def framed(**fields: Any) -> bytes:
    body = to_json({"jsonrpc": "2.0", **fields})
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


async def read_message(reader: asyncio.StreamReader) -> dict[str, Any]:
    """Raises EOFError at the end, and ValueError when the stream can no longer be trusted."""
    length = None
    while (line := await reader.readline()).strip() or length is None:
        if not line:
            raise EOFError
        if header := _LENGTH.search(line[-_END_OF_HEADER:]):
            length = int(header[1])
    if length > _BEYOND_BELIEF:
        raise ValueError(f"a message of {length:,} bytes")
    if length > _LONGEST_MESSAGE:
        for start in range(0, length, 2**16):
            await reader.readexactly(min(2**16, length - start))
        raise TooLarge(length)
    body = await reader.readexactly(length)
    if body.count(b"{") + body.count(b"[") > _MOST_BRACKETS:
        raise TooLarge(length)
    try:
        message = json.loads(body.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ValueError("a message that is not a JSON object")
    return message

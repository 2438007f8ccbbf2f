"""Reads a request's body, and refuses one that is too large to parse while everyone else waits."""

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.arguments import advice_on_size, most_values

MOST_OTHER_VALUES = 10_000
"""Outside a call's arguments. pydantic words an error for each value that is wrong."""


def largest_body(rules: Rules) -> int:
    return 3 * rules.max_argument_size + 2**16  # Escaping can triple the size of text outside ASCII.


async def read_body(request: Request, rules: Rules, by_model: bool = False) -> bytes:
    """Raises HTTPException."""
    most, advice = largest_body(rules), advice_on_size(by_model)
    too_large = f"the body is over {most:,} bytes: {advice}"
    if int(request.headers.get("content-length", 0)) > most:
        raise HTTPException(413, too_large)
    received = bytearray()
    try:
        async for chunk in request.stream():
            received += chunk
            if len(received) > most:
                raise HTTPException(413, too_large)
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    if has_more_values(body := bytes(received), most_values(rules) + MOST_OTHER_VALUES):
        raise HTTPException(413, f"the body holds over {most_values(rules):,} values: {advice}")
    return body


def has_more_values(json: bytes, most: int) -> bool:
    """Counts without parsing, which takes a hundred bytes of memory for each `[]`."""
    if len(json) <= most:
        return False
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * most:  # A value may be a text, and have one for its name.
        return True
    bare = b"0".join(unescaped.split(b'"')[::2]).translate(None, b" \t\r\n")
    # Each value inside an array or an object is followed by a comma, or by the end of that.
    return sum(map(bare.count, (b",", b"]", b"}"))) - sum(map(bare.count, (b"[]", b"{}"))) > most

"""The environment that tools start from."""

import os
from urllib.parse import quote

from reprieve_scheduler.settings.model import Settings

# Nobody is at a terminal, so anything that would wait for a person must not.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}
# Python's newer REPL indents by itself, which would spoil the lines that it is sent.
AT_TERMINAL = {"TERM": "xterm", "PYTHON_BASIC_REPL": "1"}
_PLAIN_OUTPUT = {"PYTHONUNBUFFERED": "1", "TERM": "dumb"}
_SHORTEST_EMBEDDED_SECRET = 8


def tool_environment(settings: Settings) -> dict[str, str]:
    """Ours, without Reprieve's settings or any other variable that holds one of its passwords."""
    flower = settings.flower.password.get_secret_value() if settings.flower.password else ""
    address = settings.address()
    redis = [each.password for each in (address, *address.sentinels)]
    secrets = list(filter(None, [*redis, flower, *settings.tokens()]))

    def reveals(value: str) -> bool:
        return any(
            value == secret
            or f":{quote(secret, safe='')}@" in value
            or (len(secret) >= _SHORTEST_EMBEDDED_SECRET and secret in value)
            for secret in secrets
        )

    ours = os.environ.items()
    return {n: v for n, v in ours if not n.upper().startswith("REPRIEVE_") and not reveals(v)} | _PLAIN_OUTPUT

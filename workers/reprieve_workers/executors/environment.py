"""The environment that tools start from."""

import os

from reprieve_scheduler.masking import Masker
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


def tool_environment(settings: Settings) -> dict[str, str]:
    """Ours, without Reprieve's settings or any other variable that holds one of its passwords."""
    flower = settings.flower.password.get_secret_value() if settings.flower.password else ""
    address = settings.address()
    redis = [each.password for each in (address, *address.sentinels)]
    secrets = {each: each for each in (*redis, flower, *settings.tokens()) if each}
    masker = Masker(secrets)
    return {
        name: value
        for name, value in os.environ.items()
        if not (name.upper().startswith("REPRIEVE_") or value in secrets or masker.finds(value))
    } | _PLAIN_OUTPUT

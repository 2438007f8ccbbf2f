"""The job tools as commands, such as `job_wait id=ID timeout=30`, for a model that has only a shell."""

import json
import shlex
from contextlib import suppress
from typing import Any

from reprieve.client.async_run import AsyncRun
from reprieve.toolcalls.calling import reply_to
from reprieve.toolcalls.job_tools import JOB_TOOLS
from reprieve.toolcalls.reply import ToolReply

_ARGUMENTS = {tool.name: tool.parameters["properties"] for tool in JOB_TOOLS}


def is_job_command(command: str) -> bool:
    return next(iter(command.split(maxsplit=1)), "") in _ARGUMENTS


async def run_job_command(run: AsyncRun, command: str, wait: float | None) -> ToolReply:
    name = command.split(maxsplit=1)[0]
    known = _ARGUMENTS[name]
    try:
        args = dict(_argument(word, at, known) for at, word in enumerate(shlex.split(command)[1:]))
    except ValueError:
        usage = " ".join([name, *(f"{each}=…" for each in known)])
        rule = "Execute it alone, with no pipe or other command, and only the arguments that you need"
        return ToolReply(f"[{name} was refused. {rule}: {usage}]", is_error=True)
    if wait and "timeout" in known:
        args.setdefault("timeout", wait)
    return await reply_to(run, name, args)


def _argument(word: str, at: int, known: dict[str, Any]) -> tuple[str, Any]:
    name, equals, value = word.removeprefix("--").partition("=")
    if at == 0 and not equals and not word.startswith("-"):
        name, equals, value = "id", "=", word
    if not equals or name not in known:
        raise ValueError(word)
    if known[name].get("type") in ("integer", "number", "boolean"):
        with suppress(ValueError):  # The tool's own check then names the type.
            return name, json.loads(value)
    return name, value

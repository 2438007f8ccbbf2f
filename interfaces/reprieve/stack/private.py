"""A stack that lasts as long as one program needs it."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from reprieve.client.blocking import Client
from reprieve.stack.learning import keeping_learning
from reprieve.stack.running import running_stack, stop_on_signal
from reprieve_scheduler.errors import ReprieveError, SettingsError
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings


@contextmanager
def private_stack(learning: Path | None = None, /, **settings: Any) -> Iterator[dict[str, Any]]:
    """Yields the settings for a client of it. With `learning`, its latency samples are kept in that file.

    The stack runs in a process that stops when our end of its input closes, even if we are killed.
    """
    settings |= {"redis_url": None, "redis_password": None}
    chosen = Settings(**settings)
    if "workspace_roots" not in chosen.model_fields_set:
        # Only this program can reach the stack, so its choice of workspace is the user's own.
        chosen = Settings(**settings, workspace_roots=["/"])
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "reprieve.stack.private", *([learning] if learning else [])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.write(chosen.for_child() + b"\n")
        process.stdin.flush()
        if not (line := process.stdout.readline()):
            raise SettingsError(f"the private stack exited at start-up with code {process.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise SettingsError(answer["error"])
        try:
            yield settings | answer
        finally:
            process.terminate()  # Closing its input is not enough if we have forked: the child holds it too.


@contextmanager
def local(**settings: Any) -> Iterator[Client]:
    """A client of a private Redis and workers, stopped afterwards. Keyword arguments are settings."""
    with private_stack(**settings) as connection, Client(**connection) as client:
        yield client


def _answer(**fields: str) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(fields), flush=True)


async def _serve() -> None:
    settings, stop = Settings(**json.loads(sys.stdin.readline())), stop_on_signal()

    def on_end_of_input() -> None:
        asyncio.get_running_loop().remove_reader(sys.stdin)
        stop()

    asyncio.get_running_loop().add_reader(sys.stdin, on_end_of_input)
    async with running_stack(settings, data=None, flower=False) as stack, AsyncExitStack() as cleanup:
        if sys.argv[1:]:
            ledger = Ledger(stack.settings)
            cleanup.push_async_callback(ledger.link.close)
            await cleanup.enter_async_context(keeping_learning(ledger, Path(sys.argv[1])))
        assert stack.settings.redis_url
        _answer(redis_url=stack.settings.redis_url.get_secret_value())
        await asyncio.Future()


if __name__ == "__main__":
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve())
    except ReprieveError as error:
        _answer(error=str(error))
    except Exception as error:
        _answer(error=f"the private stack failed: {type(error).__name__}: {error}")

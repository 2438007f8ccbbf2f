"""Waits for a command, and then for whatever it leaves running."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from reprieve_workers.processes.guardian import Tree
from reprieve_workers.processes.pipes import OutputPipe
from reprieve_workers.runtime.execution import Execution, Result

# Time for the tail of a pipeline or a process substitution to end, before it counts as left running.
_STRAGGLER_WAIT = 0.1


async def follow(
    tree: Tree, pipes: Sequence[OutputPipe], execution: Execution, leftover: bool = False
) -> Result:
    execution.occupy(tree)
    for pipe in pipes if leftover else ():
        pipe.sink = execution.output.feed
        pipe.resume()
    try:
        await (tree.gone if leftover or tree.killed_for else tree.exited).wait()
        if not tree.gone.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(tree.gone.wait(), None if tree.killed_for else _STRAGGLER_WAIT)
    except asyncio.CancelledError:
        await tree.stop(execution.grace)
        for pipe in pipes:
            pipe.drain()
            pipe.close()
        raise
    for pipe in pipes:
        pipe.drain()
        pipe.close() if tree.gone.is_set() else pipe.pause()
    if leftover:
        say(execution, execution.output.take_alterations())
    result = Result() if leftover else _result_of(tree)
    if not tree.gone.is_set():
        result.leftover = partial(follow, tree, pipes, leftover=True)
    return result


def say(execution: Execution, *sentences: str | None) -> None:
    if note := " ".join(filter(None, sentences)):
        execution.output.write(f"\n[{note}]\n")


def _result_of(tree: Tree) -> Result:
    code = tree.exit_code or 0
    if tree.start_error:
        return Result("failed", error=f"bash could not start: {tree.start_error.strerror}")
    if code < 0:
        return Result(
            "failed", exit_code=128 - code, error=f"killed by signal {-code} ({signal.strsignal(-code)})"
        )
    return Result("failed", exit_code=code, error=f"exit code {code}") if code else Result(exit_code=0)

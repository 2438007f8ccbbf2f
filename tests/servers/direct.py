"""Drives an executor on the test's own event loop, which takes far less time than a worker to start."""

import asyncio
from contextlib import asynccontextmanager

from reprieve_scheduler.masking import NO_SECRETS
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.runtime.output_log import OutputLog
from reprieve_workers.tools.authoring.context import DependencyError, ToolError

PATIENCE = 20


class Driven:
    def __init__(self, executor, workspace):
        self.executor, self.workspace, self.specs = executor, workspace, []
        self.masker = NO_SECRETS

    def offer(self, specs):
        self.specs = specs

    async def call(self, tool, **args):
        """The result, with the output as `value`. Any exception but a tool's own error fails the test."""
        output = OutputLog(10_000, 10_000, lambda: None, self.masker)
        execution = Execution("run", tool, args, self.workspace, {}, output, 1)
        try:
            result = await asyncio.wait_for(self.executor.execute(execution), PATIENCE)
        except ToolError as error:
            result = Result("failed", error=str(error), transport=isinstance(error, DependencyError))
        output.end()
        result.value = output.snapshot().output
        return result


@asynccontextmanager
async def driving(make_executor, workspace):
    guardian, faults = Guardian(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
    driven = Driven(make_executor(guardian), workspace)
    driven.executor.offer = driven.offer
    try:
        driven.offer(await driven.executor.start(lambda _: True))
        yield driven
    finally:
        await driven.executor.close()
        await guardian.close()
    assert not faults


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


def mutated(value, random):
    """A copy of some JSON with one part removed, or replaced by a value of another kind."""
    if not value or not isinstance(value, dict | list) or random.random() < 0.15:
        deep = [[[[[[[[[[[[{}]]]]]]]]]]]]
        return random.choice([None, True, -1, 1.5, 2**70, float("nan"), "", "\ud83d\r\0", [], [1], {}, deep])
    copy = value.copy()
    key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if random.random() < 0.2:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], random)
    return copy

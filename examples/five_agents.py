"""Five agents work on one repository, each in a copy of its own. Each patch is graded in a fresh copy.

python examples/five_agents.py REPOSITORY "TEST COMMAND" "AGENT COMMAND"
"""

import asyncio
import sys
from pathlib import Path

from reprieve import AsyncClient


async def attempt(client: AsyncClient, number: int, repository: str, tests: str, agent: str) -> None:
    source, env = {"git": repository}, {"ATTEMPT": str(number)}
    async with await client.start_run(source=source, env=env, priority="low") as run:
        outcome = await run.call("shell", {"command": agent})  # Your model's loop goes here.
        outcome = await run.wait(outcome.id)
        patch = await run.diff()
    Path(f"attempt-{number}.patch").write_bytes(patch)

    # Nothing that the agent exported or left in an ignored file can reach the grader.
    async with await client.start_run(source=source, priority="low") as grader:
        graded = await grader.exec(["git", "apply", "--allow-empty"], input=patch)
        if graded.exit_code == 0:
            graded = await grader.exec(tests, timeout="10m")
    print(f"attempt {number} on {outcome.worker}: {'passed' if graded.exit_code == 0 else 'failed'}")


async def main(repository: str, tests: str, agent: str) -> None:
    async with AsyncClient() as client:
        await asyncio.gather(*(attempt(client, number, repository, tests, agent) for number in range(1, 6)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

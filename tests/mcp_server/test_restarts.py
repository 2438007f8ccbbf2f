"""`reprieve mcp --conversation` on a stack of its own."""

import fcntl
import os

import pytest
from mcp import Client, StdioServerParameters

from tests.mcp_server.conftest import calls_in, ended, text_of
from tests.support.cluster import REPRIEVE, clean_environment, run_to_end, until
from tests.support.gates import gated

pytestmark = pytest.mark.anyio


def has_stopped(state):
    with next(state.rglob("conversation-c1/running")).open() as running:
        try:
            return not fcntl.flock(running, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False


async def test_a_named_conversation_keeps_its_jobs_and_its_shell_across_restarts(tmp_path):
    state, workspace = tmp_path / "state", tmp_path / "workspace"
    workspace.mkdir()
    env = clean_environment() | {"XDG_STATE_HOME": str(state)}

    def server():
        # Not a fork: the stack must outlast whatever the client does to its server's processes.
        arguments = [*REPRIEVE[1:], "mcp", "--max-wait", "1s", "--conversation", "c1"]
        return Client(StdioServerParameters(command=REPRIEVE[0], args=arguments, env=env, cwd=workspace))

    async with server() as mcp:
        await ended(mcp, "shell", {"command": "export KEPT=yes"})
        job = calls_in(await mcp.call_tool("shell", gated(after="echo $((6 * 7)) passed")))[0]["id"]
    expired = next(state.rglob("conversation-c1")).with_name("conversation-old")
    expired.mkdir()
    (expired / "running").touch()
    os.utime(expired / "running", (0, 0))

    async with server() as mcp:
        assert f"{job} (running" in text_of(await mcp.call_tool("job_list"))
    (workspace / "gate").touch()
    until(lambda: has_stopped(state))

    async with server() as mcp:
        assert "42 passed" in text_of(await mcp.call_tool("job_wait"))
        assert text_of(await ended(mcp, "shell", {"command": "echo $KEPT"})).strip().endswith("yes")
    until(lambda: has_stopped(state))
    assert not expired.exists()


def test_a_stack_that_cannot_start_says_why(tmp_path):
    env = clean_environment() | {"XDG_STATE_HOME": str(tmp_path), "REPRIEVE_TOOL_MODULES": "no_such_module"}
    done = run_to_end([*REPRIEVE, "mcp", "--conversation", "c1"], tmp_path, env)
    assert done.returncode == 2 and "no_such_module" in done.stderr

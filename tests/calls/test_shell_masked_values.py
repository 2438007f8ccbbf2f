"""The stored shell state refers to masked values, and only to those that a command had."""

import json

import pytest

from reprieve_scheduler.masking import Masker
from reprieve_workers.executors.shell.executor import ShellExecutor
from reprieve_workers.runtime.execution import Execution
from reprieve_workers.runtime.output_log import OutputLog
from tests.servers.direct import driving

pytestmark = pytest.mark.anyio
KEY = "made-up-Kq83nVx01LmZ"


@pytest.fixture
async def shell(tmp_path):
    """Runs a command as a worker would that masks `secrets`. `shell.state` is what Redis would hold."""
    environment = {"PATH": "/usr/bin:/bin"}
    async with driving(lambda guardian: ShellExecutor(guardian, environment, None), tmp_path) as driven:

        async def shell(command, memory=None, **secrets):
            output = OutputLog(10_000, 10_000, lambda: None, Masker(secrets))
            execution = Execution(
                "run",
                "shell",
                {"command": command},
                tmp_path,
                {},
                output,
                1,
                memory=memory,
                shell=shell.state,
            )
            result = await driven.executor.execute(execution)
            shell.state = shell.state | (execution.shell_changes or {})
            output.end()
            return output.snapshot().output + (result.error or "")

        shell.state = {}
        yield shell


@pytest.mark.parametrize("value", [KEY, "Kq83'\"$`\\nVx01", "Kq83é\nit's\nVx01", "Kq83Vx"])
async def test_a_sourced_value_comes_back_exactly_and_is_not_stored(shell, tmp_path, value):
    (tmp_path / "value").write_text(value)
    (tmp_path / ".env").write_text('export DB_PASSWORD=$(<value)\nURL="db://me:$DB_PASSWORD@host"\n')
    assert await shell("source .env", DB_PASSWORD=value) == ""
    assert "Kq83" not in str(shell.state) and "Vx" not in str(shell.state)
    await shell('printenv DB_PASSWORD >copy; echo "$URL" >>copy', DB_PASSWORD=value)
    assert (tmp_path / "copy").read_text() == f"{value}\ndb://me:{value}@host\n"


async def test_text_that_looks_like_a_reference_stays_text(shell, tmp_path):
    await shell(f"export A={KEY}", KEY=KEY)
    for text in (shell.state["env:A"], json.dumps(shell.state["env:A"]), "[secret KEY]"):
        (tmp_path / "text").write_text(text)
        await shell("export B=$(<text)", KEY=KEY)
        assert await shell("printenv B", KEY=KEY) == text + "\n"


@pytest.mark.parametrize("others", [{}, {"KEY": "another-made-up-value"}])
async def test_a_worker_that_lacks_the_value_says_so(shell, others):
    await shell(f"export A=x{KEY} B=1; mkdir {KEY}; cd {KEY}", KEY=KEY)
    assert "is named after KEY, which this worker lacks, so nothing ran" in await shell("ls", **others)
    said, printed = (await shell("echo ${A-unset} $B", **others)).splitlines()
    assert "Gone from the shell: A" in said and "the same KEY" in said and printed == "unset 1"
    assert await shell("echo $B", **others) == "1\n"


async def test_what_cannot_be_kept_by_name_is_left_out(shell):
    said = await shell(f"alias {KEY}=ls; many=$(printf '{KEY}%.0s' {{1..3000}})", KEY=KEY)
    assert "no secret may be stored" in said and "many" in said and "[secret KEY]" in said
    assert KEY not in str(shell.state)


async def test_a_carried_limit_does_not_lift_the_tools_own(shell):
    await shell("ulimit -d 900000")
    assert await shell("ulimit -Sd; ulimit -Hd", memory=200_000 * 1024) == "200000\n200000\n"
    assert await shell("ulimit -d") == "900000\n"


async def test_a_function_that_was_stored_as_a_variable_can_be_called_and_unset(shell):
    shell.state = {"env:BASH_FUNC_f%%": json.dumps("() {  echo old\n}")}
    assert await shell("f; bash -c f; unset -f f") == "old\nold\n"
    assert await shell("type -t f; :") == ""

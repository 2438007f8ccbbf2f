import asyncio
import random

import pytest

from reprieve import Budget, RunClosed, UsageError
from reprieve.client.either_run import as_async_run, blocking
from tests.programs.leavings import stored
from tests.support.cluster import alive, until

BYTES = bytes(range(256)) + b"\r\n\x1b[0m\xe2\x82"


def test_streams_are_apart_and_exact(run):
    done = run.exec("tee /dev/stderr; printf !; exit 7", input=BYTES)
    assert (done.exit_code, done.stdout, done.stderr, done.masked) == (7, BYTES + b"!", BYTES, False)
    assert done.outcome.status == "failed"
    listed = run.exec(["printf", "%s", "$(a) `b`; *"])
    assert (listed.stdout, listed.outcome.label) == (b"$(a) `b`; *", "printf %s '$(a) `b`; *'")
    assert run.exec(["cat"]).stdout == b""
    assert run.exec(f"echo {'x' * 200_000} | wc -c").stdout.strip() == b"200001"


def test_codes_are_a_shells(run, tmp_path):
    (tmp_path / "plain").touch()
    commands = [["no-such-program"], ["./plain"], ["sh", "-c", "kill -TERM $$"], "kill -9 $$"]
    assert [run.exec(command).exit_code for command in commands] == [127, 126, 143, 137]


def test_it_neither_reads_nor_changes_the_shells_state(client, tmp_path):
    (tmp_path / "sub").mkdir()
    with client.start_run(tmp_path, env={"RUNS": "r"}) as run:
        run.call("shell", {"command": "cd sub; export AGENTS=a"})
        done = run.exec("echo $PWD $AGENTS $RUNS $OWN; cd /; export AGENTS=b", env={"OWN": "o"})
        assert done.stdout.decode() == f"{tmp_path} r o\n"
        assert run.call("shell", {"command": "echo $PWD $AGENTS"}).output == f"{tmp_path}/sub a\n"
        assert run.exec(["pwd"], cwd="sub").stdout.decode() == f"{tmp_path}/sub\n"
        with pytest.raises(FileNotFoundError, match="absent"):
            run.exec(["pwd"], cwd="absent")


def test_long_input_and_output_go_through_the_store_and_leave_nothing(run):
    data = random.Random(0).randbytes(5 * 2**20)
    assert run.exec(["cat"], input=data).stdout == data
    assert run.exec(["head", "-c", "1"], input=data).stdout == data[:1]
    assert stored(run) == []


def test_a_timeout_keeps_what_was_printed(run):
    done = run.exec("printf out; printf err >&2; sleep 60", timeout=1)
    assert (done.exit_code, done.stdout, done.stderr) == (None, b"out", b"err")
    assert done.outcome.status == "timed_out"


def test_a_child_that_holds_the_pipes_lives_until_the_run_ends(run):
    done = run.exec("sleep 60 & echo $!")
    assert done.exit_code == 0 and alive(int(done.stdout))
    assert run.jobs() == []
    run.close()
    until(lambda: not alive(int(done.stdout)))
    with pytest.raises(RunClosed):
        run.exec(["true"])


def test_only_a_secret_is_altered(shared, run, tmp_path):
    (tmp_path / "key").write_bytes(BYTES + shared.password.encode() + BYTES)
    done = run.exec("head -c 270 key; sleep 0.1; tail -c +271 key")
    assert done.masked and done.stdout.startswith(BYTES + b"[secret ") and done.stdout.endswith(b"]" + BYTES)
    shown = run.exec(["cat"], input=shared.password).outcome.output
    assert shown.startswith("[secret ")


def test_no_model_hears_of_it_even_when_it_is_slow(client, tmp_path):
    assert not [tool for tool in client.tools() if tool.name.startswith("run.")]
    with client.start_run(tmp_path, budget=Budget(step=0.5)) as run:
        asking = as_async_run(run).backend.call("run.exec", {"command": "true"}, None, {}, by_model=True)
        assert "there is no tool" in blocking(run, asking).error
        assert "run.exec" not in run.call("runexec").error
        with run.step():
            done = run.exec("sleep 1; echo graded")
        assert done.outcome.promoted and done.stdout == b"graded\n"
        assert run.jobs() == run.completions() == []
        assert "graded" not in str(run.land())
        assert run.exec(["true"]).outcome.status == "refused"


@pytest.mark.anyio
@pytest.mark.parametrize("soft", [15, 0.1])
async def test_an_interruption_ends_the_command(shared, tmp_path, monkeypatch, soft):
    monkeypatch.setattr("reprieve.client.program_calls._LIMITS", {"soft": soft})
    pid = tmp_path / "pid"
    async with shared.async_client() as client, await client.start_run(tmp_path) as run:
        task = asyncio.ensure_future(run.exec("sleep 0.3; echo $$ > pid; exec sleep 60"))
        await asyncio.to_thread(until, lambda: pid.exists() and pid.read_text())
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(until, lambda: not alive(int(pid.read_text())))


def test_bad_arguments_are_named(run):
    for command, options in [([], {}), ([1], {}), ("true", {"timeout": "soon"}), ("true", {"env": {"A": 1}})]:
        with pytest.raises(UsageError, match=next(iter(options), "command")):
            run.exec(command, **options)
    assert "NUL" in run.exec("a\0b").outcome.error


def test_the_command_line(shared, run):
    ran = shared.command(
        "exec", "--run", run.id, "-i", "-e", "A=b", "sh", "-c", "cat; echo $A >&2; exit 9", input="hi"
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (9, "hi", "b\n")
    assert shared.command("exec", "--run", run.id, "--timeout", "0.2", "sleep 60").returncode == 124

import json
from functools import partial

import pytest

from tests.support.cluster import free_port


@pytest.fixture
def reprieve(shared, tmp_path):
    return partial(shared.command, cwd=tmp_path)


@pytest.fixture
def data(reprieve):
    def ask(*arguments, code=0):
        done = reprieve(*arguments, "--json")
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    return ask


def test_calls_share_the_folders_run_and_exit_by_their_status(reprieve, data):
    assert reprieve("call", "shell", "command=export A=1; echo hi").stdout == "hi\n"
    failed = data("call", "shell", "--args", '{"command": "echo $A; exit 3"}', code=1)
    assert (failed["output"], failed["exit_code"]) == ("1\n", 3)
    assert data("call", "add", "a=2", "b=3")["value"] == 5
    assert data("run", "show")["calls"] == 3
    assert data("run", "close")["state"] == "closed"


def test_a_job_is_listed_written_to_read_and_collected(reprieve, data):
    command = "command=echo name?; read name; echo hello $name"
    id = data("call", "shell", command, "interactive=true", "--soft", "0.1", code=4)["id"]
    assert id in reprieve("jobs").stdout
    assert data("wait", id, "--timeout", "0", code=4)["promoted"]
    assert reprieve("send", id, "Ada").returncode == 0
    assert reprieve("output", id, "--follow").stdout == "name?\nhello Ada\n"
    assert [done["id"] for done in data("completions", "--ack")] == [id]
    assert data("completions") == []


def test_a_named_run_has_its_budget_and_its_jobs_can_be_cancelled(reprieve, data):
    started = reprieve("run", "start", "--wall", "100s")
    run = started.stdout.strip()
    assert run, started.stderr
    job = data("call", "shell", "command=sleep 600", "--background", "--run", run)
    assert job["limits"]["hard"] <= 90
    assert data("cancel", job["id"])["status"] == "cancelled"


def test_tools_and_limits_are_listed(reprieve, data):
    assert "command [interactive]" in reprieve("tools").stdout
    assert data("limits", "notebook_edit")[0]["hard"] == 60


@pytest.mark.parametrize(
    ("arguments", "settings", "code", "cause"),
    [
        (["jobs"], {"redis_url": f"redis://:hunter2@127.0.0.1:{free_port()}"}, 3, "cannot reach Redis"),
        (["worker"], {"polcy": "mean"}, 2, "did you mean REPRIEVE_POLICY"),
        (["worker", "--category", "shel"], {}, 2, "unknown category 'shel'"),
        (["call", "shell", "ls -l"], {}, 2, "is not key=value"),
        (["wait", "nonsense"], {}, 2, "there is no call nonsense"),
        (["jobs", "--run", ""], {}, 2, "--run is empty"),
    ],
    ids=["redis", "setting", "category", "pair", "id", "run"],
)
@pytest.mark.redis_only
def test_a_mistake_gets_one_line(reprieve, arguments, settings, code, cause):
    done = reprieve(*arguments, **settings)
    [line] = done.stderr.splitlines()
    assert done.returncode == code and cause in line and "hunter2" not in line


def test_oversized_arguments_get_one_line(reprieve):
    done = reprieve("call", "shell", "--args", "-", input=json.dumps({"command": "x" * 5 * 2**20}))
    [line] = done.stdout.splitlines()
    assert done.returncode == 1 and "max_argument_size" in line

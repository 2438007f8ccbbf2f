"""With no rule about secrets, passwords and keys still reach nothing that is stored, published or logged."""

import json
import sys

import pytest

from tests.support.cluster import Cluster, until
from tests.support.gates import printed, sh


def made_up(name):
    return f"{name}-Xq7Zr2Wk9Vb4Lm6-{name[::-1]}"


VARIABLES = {
    "OPENAI_API_KEY": made_up("openai"),
    "DATABASE_URL": f"postgres://app:{made_up('db')}@db/app",
    "REPRIEVE_FLOWER__PASSWORD": made_up("flower"),
    "JAVA_HOME": "/opt/java",
    "UNRELATED": "1",
}
DOTENV = f"""REPRIEVE_REDIS_URL=redis://:{made_up("outranked")}@elsewhere
REPRIEVE_API_TOKENS={made_up("api1")},{made_up("api2")}
STRIPE_SECRET='{made_up("stripe")}'
DEBUG=0
"""
TELLS_ITS_VARIABLES = "import os, sys; sys.exit(os.environ['KEY'] + str(sorted(os.environ)))"
TOML = f"""redis_sentinel_password = "tiny"
[flower]
password = "{made_up("older")}"
[mcp.own]
command = [{json.dumps(sys.executable)}, "-c", "{TELLS_ITS_VARIABLES}"]
env = {{ KEY = "{made_up("server")}", FILLED = "${{UNRELATED}}" }}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The shell's worker has variables that the other lacks."""
    folder = tmp_path_factory.mktemp("masked")
    (folder / ".env").write_text(DOTENV)
    (folder / "reprieve.toml").write_text(TOML)
    with Cluster(folder, audit=True) as cluster:
        cluster.listener = cluster.redis.pubsub()
        cluster.listener.psubscribe("*")
        cluster.workers = [
            cluster.worker("shell", "mcp", env=VARIABLES, wait=False),
            cluster.worker("file", "edit", "search", wait=False),
        ]
        assert all(worker.name for worker in cluster.workers)
        yield cluster
        cluster.listener.close()


def everything_in(redis):
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "set": redis.smembers,
        "list": lambda key: redis.lrange(key, 0, -1),
        "zset": lambda key: redis.zrange(key, 0, -1),
        "stream": redis.xrange,
        "none": str,
    }
    return str({key: readers[redis.type(key)](key) for key in redis.scan_iter()})


@pytest.fixture
def run(stack):
    with stack.client().start_run(workspace=stack.folder) as run:
        yield run
    published = str(list(iter(lambda: stack.listener.get_message(timeout=0.02), None)))
    seen = everything_in(stack.redis) + published + "".join(worker.log for worker in stack.workers)
    assert run.id in published and "Xq7Zr2" not in seen and stack.password not in seen


def test_settings_files_are_read_with_masks(run):
    for shown in (
        sh(run, "cat .env reprieve.toml").output,
        str(run.call("multi_file_read", {"paths": [".env", "reprieve.toml"]})),
    ):
        assert "redis://:[secret REPRIEVE_REDIS_URL password" in shown and "DEBUG=0" in shown
        assert "Xq7Zr2" not in shown and "tiny" not in shown
    assert sh(run, "echo a tiny word").output == "a tiny word\n"


def test_commands_get_the_workers_keys_and_show_their_names(run):
    shown = sh(run, 'echo ${#OPENAI_API_KEY} $OPENAI_API_KEY $DATABASE_URL; env; read -p "$OPENAI_API_KEY"')
    assert shown.output.startswith(
        f"{len(made_up('openai'))} [secret OPENAI_API_KEY] postgres://app:[secret DATABASE_URL password]@db"
    )


@pytest.mark.parametrize("name", ["STRIPE_SECRET", "OPENAI_API_KEY"])
def test_no_tool_writes_a_mask_whichever_worker_showed_it(run, stack, name):
    line = f"{name}='[secret {name}]'"
    for tool, args in (
        ("write_file", {"path": ".env", "content": line}),
        ("edit_file", {"path": ".env", "old": line, "new": ""}),
        ("multi_file_write", {"files": [{"path": ".env", "content": line}]}),
        ("shell", {"command": f"cat > .env <<E\n{line}\nE"}),
    ):
        outcome = run.call(tool, args)
        assert outcome.status == "refused" and f"[secret {name}] is a mask" in outcome.error
    assert (stack.folder / ".env").read_text() == DOTENV


def test_text_around_a_mask_can_be_edited_and_a_likeness_written(run, stack):
    (stack.folder / "copy").write_text(DOTENV)
    run.call("edit_file", {"path": "copy", "old": "DEBUG=0", "new": "[secret sauce]"})
    assert (stack.folder / "copy").read_text() == DOTENV.replace("DEBUG=0", "[secret sauce]")


def test_a_mask_is_not_sent_to_a_job(run, stack):
    job = run.call("shell", {"command": "cat > typed", "interactive": True}, background=True)
    run.send(job.id, "[secret STRIPE_SECRET]\n")
    printed(run, job, "That input was not sent")
    run.send(job.id, "plain\n", eof=True)
    assert run.wait(job.id, 30).status == "succeeded" and (stack.folder / "typed").read_text() == "plain\n"


def test_a_secret_in_arguments_is_used_and_not_kept(run, stack):
    """The caller knows Redis's password, and only the worker knows the key."""
    for value in (stack.password, made_up("openai")):
        assert sh(run, f"printf %s {value} | wc -c").output.strip() == str(len(value))
    outcome = sh(run, f"{stack.password} {'x' * 60} {stack.password}")
    assert outcome.exit_code == 127 and outcome.label.startswith("[secret ")


def test_a_running_calls_label_is_masked_though_its_caller_did_not_know_the_value(run):
    job = run.call("shell", {"command": f"sleep 60 # {made_up('openai')}"}, background=True)
    until(lambda: run.get(job.id).label == "sleep 60 # [secret OPENAI_API_KEY]")
    assert not run.get(job.id).done


def test_a_server_on_stdio_gets_few_of_the_workers_variables(run):
    error = until(lambda: (last := run.call("mcp__own__any", {}).error) and "PATH" in last and last)
    assert "[secret mcp.own.env.KEY]" in error
    assert all(f"'{name}'" in error for name in ("HOME", "JAVA_HOME", "FILLED"))
    assert not any(name in error for name in ("OPENAI_API_KEY", "DATABASE_URL", "UNRELATED"))


def test_a_key_is_masked_once_it_is_in_dotenv_and_stays_so(run, stack):
    (stack.folder / ".env").write_text(f"STRIPE_SECRET={made_up('rotated')}\nNEW_KEY={made_up('new')}\n")
    (stack.folder / "old").write_text(DOTENV)
    try:
        shown = sh(run, "cat .env old").output
        assert "NEW_KEY=[secret NEW_KEY]" in shown and "Xq7Zr2" not in shown
        assert run.call("write_file", {"path": "x", "content": "[secret NEW_KEY]"}).status == "refused"
    finally:
        (stack.folder / ".env").write_text(DOTENV)

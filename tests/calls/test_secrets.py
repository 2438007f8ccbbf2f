"""A secret reaches only its own tools, and nothing that is stored, published or logged."""

import sys

import pytest

from tests.support.cluster import Cluster, until
from tests.support.gates import printed, sh

KEY, SHELL_KEY, SERVER_KEY = "sk-Zq81mW0xLpT4vB77", 'Hx7"k$Lm29\\Qw4Rt8Yu1', "srv-Nn5Kk3Jj1Gg9Dd7"
PARTS = ["Zq81mW", "LpT4vB", "Qw4Rt8", "Nn5Kk3"]
DIES = "import os, sys; sys.exit(f\"keys {os.environ.get('SERVER_KEY')} {os.environ.get('PAID_KEY')}\")"
SETTINGS = {
    "tool_modules": ["tests.support.paid_tools"],
    "tools": {
        "pay_*": {"secrets": ["PAID_KEY"]},
        "shell": {"secrets": ["SHELL_KEY"]},
        "mcp__paid__*": {"secrets": ["SERVER_KEY"]},
    },
    "mcp": {name: {"command": [sys.executable, "-c", DIES]} for name in ("paid", "other")},
}
VARIABLES = {"PAID_KEY": KEY, "SHELL_KEY": SHELL_KEY, "SERVER_KEY": SERVER_KEY, "PAID_URL": f"/?k={KEY}"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    # With every write flushed to its log, Redis keeps even what was later replaced.
    with Cluster(tmp_path_factory.mktemp("secrets"), redis_options=["--appendfsync", "always"]) as cluster:
        listener = cluster.redis.pubsub(ignore_subscribe_messages=False)
        listener.psubscribe("*")
        yield cluster, cluster.worker(env=VARIABLES, **SETTINGS), listener
        listener.close()


@pytest.fixture
def run(stack, tmp_path):
    cluster, worker, listener = stack
    with cluster.client().start_run(workspace=tmp_path) as run:
        yield run
    stored = "".join(path.read_text(errors="replace") for path in cluster.folder.rglob("*.aof"))
    published = str(list(iter(lambda: listener.get_message(timeout=0.02), None)))  # Flower's events too.
    assert run.id in stored and run.id in published
    assert [part for part in PARTS if part in stored + published + worker.log] == []


def test_no_other_tool_gets_the_variable(run, tmp_path):
    assert run.call("pay_leak", {"how": "return"}).value["length"] == len(KEY)
    assert [run.call("variable", {"name": name}).value for name in VARIABLES] == [None] * 4
    assert sh(run, "echo ${#PAID_KEY} ${#PAID_URL} ${#SERVER_KEY} ${#SHELL_KEY}").output == "0 0 0 20\n"
    hook = tmp_path / ".git/hooks/pre-commit"
    sh(run, "git init -q . && git config user.name a && git config user.email a@b && touch f && git add f")
    hook.write_text("#!/bin/sh\necho lengths ${#PAID_KEY} ${#SHELL_KEY}; exit 1")
    hook.chmod(0o755)
    assert "lengths 0 0" in str(run.call("git_commit", {"message": "m"}))
    assert "keys [secret SERVER_KEY] None" in run.call("mcp__paid__any", {}).error
    assert "keys None None" in run.call("mcp__other__any", {}).error


def test_it_is_masked_in_pieces_results_and_errors(run, tmp_path):
    job = run.call("pay_leak", {"how": "pieces"}, background=True)
    assert printed(run, job, "key ") == "key "
    (tmp_path / "go").touch()
    done = run.wait(job.id, 30)
    assert done.output == run.output(job.id).text == "key [secret PAID_KEY]\n"
    assert done.value["[secret PAID_KEY]"] == [{"url": "/pay?key=[secret PAID_KEY]"}]
    failed = run.call("pay_leak", {"how": "raise"})
    assert failed.error == "ValueError: bad key '[secret PAID_KEY]'" and failed.error in failed.output
    assert run.call("pay_leak", {"how": "raise at length"}).error.endswith("x[secret PAID_KEY]")


def test_it_is_masked_for_any_tool_that_comes_across_it(run, tmp_path):
    (tmp_path / "notes").write_text(f"key={KEY}\n")
    assert "key=[secret PAID_KEY]" in str(run.call("read_file", {"path": "notes"}))
    assert sh(run, "grep --color=always mW0 notes").output == "key=[secret PAID_KEY]\n"
    at_terminal = {"command": "printf %0110d 0; head -c 12 notes; sleep 0.2; tail -c +13 notes", "tty": True}
    assert run.call("shell", at_terminal).output.endswith("0key=[secret PAID_KEY]\n")
    prompt = run.call("shell", {"command": 'read -p "$SHELL_KEY? "', "tty": True})
    assert until(lambda: run.get(prompt.id).waiting_on).detail == "[secret SHELL_KEY]?"


def test_the_shell_state_keeps_it_by_name(run):
    leaving = (
        'export COPY=$SHELL_KEY; url="//me:$COPY@host"; all=("$COPY" $\'\\n\'"$COPY"); alias a="$COPY"; '
        'eval "f() { echo \'$COPY\'; }"; mkdir "$COPY"; cd "$COPY"; pushd . >/dev/null'
    )
    assert sh(run, leaving).output == ""
    uses = '"$COPY" "${url:5:20}" "${all[0]}" "${all[1]:1}" "${BASH_ALIASES[a]}" "$(f)" "${PWD##*/}"'
    compare = f'popd >/dev/null; for each in {uses}; do [ "$each" = "$SHELL_KEY" ]; printf $?; done; cd ..'
    assert sh(run, compare).output == "0000000"
    job = sh(run, 'cd "$SHELL_KEY"; echo in; until [ -e gate ]; do sleep 0.02; done', until="in")
    assert job.promoted and sh(run, "touch gate; basename $PWD").output == "[secret SHELL_KEY]\n"
    assert run.wait(job.id, 30).shell_changes.applied[0].endswith("/[secret SHELL_KEY]")


def test_a_worker_that_serves_the_tool_does_not_start_without_it(stack):
    ended = stack[0].command("worker", tools={"shell": {"secrets": ["NEVER_SET"]}})
    assert (
        ended.returncode and "shell needs the secret NEVER_SET, which is not in the worker's" in ended.stderr
    )

"""A model edits a file, and waits for what a watcher makes of it."""

import re
import shutil

import pytest

from reprieve.adapters import call_tool
from tests.support.cluster import until
from tests.support.gates import gated, printed

# It leaves its last line unfinished, as a status line is.
WATCHER = """while :; do
  until [ -e source ]; do sleep 0.05; done
  printf '\\nBuilding\\n'; printf 'Built %s. Watching' "$(cat source)"; rm source
done"""


def ask(run, name, **arguments):
    return call_tool(run, name, arguments).text


def edit(folder, text):
    (folder / "draft").write_text(text)
    (folder / "draft").replace(folder / "source")


def start(run, command, **arguments):
    return call_tool(run, "shell", {"command": command, **arguments}).outcomes[0]


def test_a_wait_starts_at_its_cursor(run, tmp_path):
    job = run.call("shell", gated(before="printf 'ready, al'", after="echo ready; sleep 600"), until="ready")
    cursor = run.output(job.id, tail=1).cursor
    (tmp_path / "gate").touch()
    printed(run, job, "already")
    assert (job.printed, run.wait(job.id, 0.3, until="ready", cursor=cursor).done) == (True, False)
    assert "only where it starts a word" in ask(run, "job_wait", id=job.id, until="lready", timeout=0)


@pytest.mark.parametrize("tty", [False, True])
def test_a_model_reads_the_new_result_and_never_the_old(run, tmp_path, tty):
    edit(tmp_path, "one")
    job = start(run, WATCHER, until="Watching", tty=tty)
    early = ask(run, "job_wait", id=job.id, until="Watching", timeout=0.3)
    assert "has not printed the awaited text again" in early and "Built" not in early

    edit(tmp_path, "two")
    printed(run, job, "two. Watching")
    reply = ask(run, "job_wait", id=job.id, until="Watching")
    assert "[Matched: Built two. Watching]" in reply and "one" not in reply

    edit(tmp_path, "three")
    until(lambda: "three. Watching" in ask(run, "job_output", id=job.id, tail=1))
    assert "Built" not in ask(run, "job_wait", id=job.id, until="Watching", timeout=0)


def test_a_wait_for_what_was_read_already_ends_when_the_job_is_idle(run, monkeypatch):
    monkeypatch.setattr("reprieve.toolcalls.until._PATIENCE", 600)
    job = start(run, "echo ready; sleep 20", until="ready")
    assert "awaited text again" in ask(run, "job_wait", id=job.id, until="ready")


def test_a_build_that_has_begun_may_pause(run, tmp_path, monkeypatch):
    monkeypatch.setattr("reprieve.toolcalls.until._STIRS_WITHIN", 0.1)
    build = "echo building; sleep 2.5; echo new done; sleep 600"
    job = start(run, gated(before="echo old done", after=build)["command"], until="done")
    (tmp_path / "gate").touch()
    printed(run, job, "building")
    assert "[Matched: new done]" in ask(run, "job_wait", id=job.id, until="done")


def test_a_result_that_was_never_read_gives_way_to_the_one_being_built(run, monkeypatch):
    monkeypatch.setattr("reprieve.toolcalls.until._WAKES_WITHIN", 0.1)
    command = "echo old done; for n in 1 2 3 4 5; do echo building; sleep 0.3; done; echo new done; sleep 600"
    job = start(run, command, background=True)
    printed(run, job, "building")
    assert "[Matched: new done]" in ask(run, "job_wait", id=job.id, until="done")


@pytest.mark.skipif(not shutil.which("node"), reason="it needs Node")
def test_nodes_own_watcher(run, tmp_path):
    def write(name):
        (tmp_path / "a.test.js").write_text(f"require('node:test')('{name}', () => {{}})")

    write("first")
    job = start(run, "node --test --watch", until="first", tty=True, wait=60)
    write("firstborn")
    reply = ask(run, "job_wait", id=job.id, until="first", timeout=60)
    assert set(re.findall(r"first\w*", reply)) == {"firstborn"}

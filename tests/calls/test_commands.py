import shlex
import sys

import psutil
import pytest

from reprieve import UsageError
from tests.support.cluster import alive, until
from tests.support.gates import gated, pids_in, printed, sh

PYTHON = shlex.quote(sys.executable)
ESCAPERS = """
(trap '' TERM; echo $BASHPID >>pids; while :; do sleep 1; done) &
setsid bash -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' &
(env -i /usr/bin/setsid /bin/sh -c 'echo $$ >>pids; exec /bin/sleep 600' &)
"""


@pytest.mark.parametrize("child", ["sleep 600", "while :; do echo chatter; sleep 0.01; done"])
def test_what_a_command_leaves_running_is_a_job_that_ends_with_the_run(run, tmp_path, child):
    outcome = sh(run, f"{child} & echo $! >pids; echo ok")
    assert (outcome.status, outcome.promoted) == ("succeeded", False)
    assert "ok\n" in outcome.output
    assert [(job.id, job.status) for job in run.jobs()] == [(outcome.left_running, "running")]
    [pid] = pids_in(tmp_path / "pids")
    assert alive(pid)
    run.close()
    assert not alive(pid)
    assert run.get(outcome.left_running).status == "cancelled"


def test_a_leftover_process_has_its_own_output_and_completion(run, tmp_path):
    outcome = sh(run, f"({gated(after='echo later')['command']}) & echo now")
    (tmp_path / "gate").touch()
    [done] = run.completions(timeout=30)
    assert (outcome.output, done.id, done.output) == ("now\n", outcome.left_running, "later\n")


def test_git_does_not_wait_for_a_pager_or_an_editor(client, tmp_path):
    blocking = dict.fromkeys(["GIT_EDITOR", "EDITOR", "GIT_PAGER", "PAGER"], "sleep 600;")
    with client.start_run(tmp_path, env=blocking) as run:
        outcome = sh(
            run,
            "git init -q; git config user.name A; git config user.email a@example.com;"
            "git config core.pager 'sleep 600;'; git config core.editor 'sleep 600;';"
            "git commit -q --allow-empty -m first && git commit -q --amend --allow-empty && git -p log",
        )
    assert outcome.status == "succeeded" and "first" in outcome.output


def test_input_ends_at_once_unless_interactive(run):
    assert sh(run, "read x").exit_code == 1
    job = run.call("shell", {"command": 'read x; echo "got $x"; cat', "interactive": True}, background=True)
    run.send(job.id, "$(one)")
    printed(run, job, "got")
    run.send(job.id, "two", newline=False, eof=True)
    assert run.wait(job.id, 30).output == "got $(one)\ntwo"
    with pytest.raises(UsageError, match="has ended"):
        run.send(job.id, "three")


def test_sending_to_a_command_that_is_not_interactive_says_how(run):
    job = run.call("shell", gated(), background=True)
    with pytest.raises(UsageError, match="interactive=true"):
        run.send(job.id, "hello")


def test_heredocs_work_and_an_unclosed_quote_fails(run):
    assert sh(run, "true && cat <<'E'\n$a \"b\"\nE").output == '$a "b"\n'
    broken = sh(run, "echo 'oops")
    assert broken.status == "failed" and "matching" in broken.output


def test_a_command_longer_than_an_argument_may_be(run):
    assert sh(run, f"wc -c <<'E'\n{'x' * 300_000}\nE").output.strip() == "300001"


@pytest.mark.parametrize("how", ["hard", "cancel", "close"])
def test_no_descendant_escapes(run, tmp_path, how):
    job = sh(run, ESCAPERS + "sleep 600", background=True, hard=3 if how == "hard" else None)
    pids = pids_in(tmp_path / "pids", 3)
    {"hard": lambda: run.wait(job.id, 30), "cancel": lambda: run.cancel(job.id), "close": run.close}[how]()
    assert run.get(job.id).status == ("timed_out" if how == "hard" else "cancelled")
    assert not any(map(alive, pids))


def test_a_command_that_kills_its_keeper_leaves_nothing(run, tmp_path):
    outcome = sh(run, "setsid sleep 600 & echo $! >pids; kill -9 $PPID; sleep 600")
    assert outcome.status == "failed"
    [pid] = pids_in(tmp_path / "pids")
    until(lambda: not alive(pid))


def test_a_command_that_slows_its_keeper_slows_no_later_one(run):
    usual = sh(run, "nice; nproc").output
    for change in ("renice -n 19 -p $PPID", "taskset -cp $(cut -d' ' -f39 /proc/self/stat) $PPID"):
        assert sh(run, change).status == "succeeded"
        assert {sh(run, "nice; nproc").output for _ in range(5)} == {usual}


def test_a_keeper_serves_another_command_and_holds_nothing_of_the_last(cluster, tmp_path):
    stack = cluster()
    stack.worker("shell")
    run, keepers = stack.client().start_run(tmp_path), []

    def again():
        keepers.append(int(sh(run, "echo $PPID").output))
        return keepers.count(keepers[-1]) == 4

    until(again)
    # While it waits it holds only its standard streams and three channels, and may be killed.
    keeper = psutil.Process(keepers[-1])
    until(lambda: keeper.cwd() == "/" and keeper.num_fds() <= 6)
    keeper.kill()
    until(lambda: not alive(keeper.pid))
    assert sh(run, "echo still").output == "still\n"


def test_the_hard_limit_keeps_the_output_and_names_its_clock(run):
    outcome = sh(run, "printf start; sleep 30", hard=1)
    assert (outcome.status, outcome.output, outcome.expiry.clock) == ("timed_out", "start", "tool:shell")
    assert [call.id for call in outcome.expiry.in_flight] == [outcome.id]
    assert "tool:shell" in str(outcome)


def test_python_output_is_live(run):
    job = sh(run, f"{PYTHON} -c 'import time; print(\"early\"); time.sleep(600)'", background=True)
    until(lambda: run.get(job.id).output == "early\n")


def test_a_flood_stays_bounded_and_is_still_stopped(run, shared):
    outcome = sh(run, "yes", hard=2)
    assert (outcome.status, len(outcome.output)) == ("timed_out", 16_000)
    assert outcome.omitted > 0
    [stream] = shared.redis.keys(f"*output:{outcome.id}")
    assert shared.redis.memory_usage(stream, samples=0) < 3_000_000
    end = run.output(outcome.id, cursor=outcome.omitted)
    assert end.done and end.cursor == outcome.omitted + 16_000


def test_the_tail_is_kept_and_the_gap_is_exact(run):
    outcome = sh(run, "head -c 2000000 /dev/zero | tr '\\0' x; echo; echo FAIL")
    assert outcome.output.endswith("x\nFAIL\n")
    assert len(outcome.output) + outcome.omitted == 2_000_006
    assert f"{outcome.omitted:,} characters omitted" in str(outcome)


def test_output_is_read_piece_by_piece_without_loss(run):
    outcome, text, cursor = sh(run, "seq 30000; echo é"), "", 0
    while True:
        piece = run.output(outcome.id, cursor, limit=50_000)
        text, cursor = text + piece.text, piece.cursor
        if piece.done:
            break
    assert text.split() == [*map(str, range(1, 30001)), "é"]


def test_output_is_clean_text(run):
    outcome = sh(run, r"printf '\e[31mred\e[0m\r\n\r10%%\r50%%\r100%%\n\xff\0ok\n'")
    assert outcome.output.startswith("red\n100%\n\ufffdok\n\n[Not byte for byte: ")


def test_tools_see_none_of_the_workers_secrets(cluster, tmp_path):
    stack = cluster()
    stack.worker(
        "shell", "default", env={"REDIS_PASSWORD": stack.password, "CACHE": stack.url, "KEPT": "yes"}
    )
    with stack.client().start_run(tmp_path, env={"MINE": "1"}) as run:
        for seen in (sh(run, "env").output, str(run.call("whereabouts").value["env"])):
            assert "KEPT" in seen and "MINE" in seen
            assert stack.password not in seen and "REPRIEVE_" not in seen


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_nothing_runs_unless_all_of_the_command_was_stored(cluster, tmp_path):
    stack = cluster()
    worker = stack.worker("shell")
    (tmp_path / "build/cache").mkdir(parents=True)
    room = 65536
    psutil.Process(worker.pid).rlimit(psutil.RLIMIT_FSIZE, (room, room))
    with stack.client().start_run(tmp_path) as run:
        outcome = sh(run, "rm -r build".rjust(room) + "/cache")
    assert (tmp_path / "build/cache").is_dir()
    assert outcome.status == "failed" and "nothing ran" in outcome.error

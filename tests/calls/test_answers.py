"""`send(wait=)` returns a job's answer."""

import json
import sys

import pytest

from reprieve import UsageError

LONG = 100


def prompting(run, command, **arguments):
    job = run.call("shell", {"command": command, **arguments}, soft=LONG)
    assert job.waiting_on.kind == "input"
    return job


def test_each_line_gets_its_own_answer_even_after_a_pause(run):
    job = prompting(
        run, "while read -r line; do sleep $line; echo slept $line; done; echo bye", interactive=True
    )
    answers = [run.send(job.id, line, wait=LONG) for line in ("0", "0.7", "0")]
    assert [(each.text, each.done) for each in answers] == [
        (f"slept {s}\n", False) for s in ("0", "0.7", "0")
    ]
    last = run.send(job.id, "", eof=True, wait=LONG)
    assert (last.text, last.done) == ("bye\n", True)


def test_a_line_with_no_answer_returns_when_the_job_has_taken_it(run):
    job = prompting(run, "cat >/dev/null", interactive=True)
    assert [run.send(job.id, "x", wait=LONG).text for _ in range(2)] == ["", ""]


def test_a_slow_answer_is_given_as_far_as_it_goes(run):
    job = prompting(run, f"{sys.executable} -q", tty=True)
    assert run.send(job.id, "6 * 7", wait=LONG).text.split() == ["6", "*", "7", "42", ">>>"]
    assert ">>>" not in run.send(job.id, "import time; time.sleep(600)", wait=0.5).text
    assert "KeyboardInterrupt" in run.send(job.id, "\x03", wait=LONG).text


def test_a_bad_wait_sends_nothing(run):
    job = prompting(run, "read -r line; echo got $line", interactive=True)
    with pytest.raises(UsageError, match=r"^wait: "):
        run.send(job.id, "first", wait="soon")
    assert run.send(job.id, "second", wait=LONG).text == "got second\n"


def test_the_command_line_waits_for_a_text_and_for_an_answer(shared, run):
    def reprieve(*arguments):
        return shared.command(*arguments, "--run", run.id)

    script = "command=echo Ready; while read -r line; do echo got $line; done"
    started = reprieve(
        "call", "shell", script, "interactive=true", "--background", "--until", "ready", "--json"
    )
    id = json.loads(started.stdout)["id"]
    assert (started.returncode, reprieve("send", id, "x", "--wait", LONG).stdout) == (0, "got x\n")
    waits = [reprieve("wait", id, "--timeout", "0", "--until", text) for text in ("GOT X", "never")]
    assert [each.returncode for each in waits] == [0, 4]

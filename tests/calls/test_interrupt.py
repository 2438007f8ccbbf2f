"""Ctrl-C, for any job."""

import shlex
import sys

import pytest

from reprieve.adapters import call_tool
from tests.support.cluster import until
from tests.support.gates import sh

PYTHON = shlex.quote(sys.executable)
SLEEPER = f"""{PYTHON} -c 'import time; print("ready", flush=True); time.sleep(600)'"""


@pytest.mark.parametrize("options", [{}, {"interactive": True}, {"tty": True}])
def test_a_command_gets_ctrl_c_with_or_without_input(run, options):
    job = run.call("shell", {"command": f"{SLEEPER}; echo went on"} | options, until="ready")
    ended = run.interrupt(job.id)
    assert (ended.status, ended.exit_code) == ("failed", 130)
    assert "KeyboardInterrupt" in ended.output and "went on" not in ended.output
    assert [done.id for done in run.completions()] == [job.id]


def test_it_reaches_a_program_in_a_process_group_of_its_own(run):
    job = sh(run, f"timeout 600 {SLEEPER}", until="ready")
    assert "KeyboardInterrupt" in run.interrupt(job.id).output


@pytest.mark.parametrize("key", ["^C", "\x03", "ctrl-c", "\\x03"])
def test_a_model_sends_it_as_a_key(run, key):
    job = sh(run, SLEEPER, until="ready")
    reply = call_tool(run, "job_send", {"id": job.id, "text": key})
    assert "exit code 130" in reply.text and "KeyboardInterrupt" in reply.text and not reply.is_error
    assert run.completions() == []


def test_it_goes_ahead_of_input_that_is_not_read(run):
    job = run.call("shell", {"command": SLEEPER, "interactive": True}, until="ready")
    for _ in range(3):
        run.send(job.id, "x" * 200_000)
    assert run.interrupt(job.id).exit_code == 130


def test_a_program_may_carry_on_and_hears_each_once(run):
    code = "import signal; signal.signal(2, lambda *_: print('heard', flush=True)); print('ready'); input()"
    job = run.call("shell", {"command": f'{PYTHON} -uc "{code}"', "interactive": True}, until="ready")
    for count in (1, 2):
        now = run.interrupt(job.id)
        assert (now.status, now.output.count("heard")) == ("running", count)


def test_a_model_is_told_to_wait_for_a_command_that_is_cleaning_up(run):
    job = sh(
        run, "trap 'while :; do echo tidying; sleep 0.2; done' INT; echo ready; sleep 600", until="ready"
    )
    notice = call_tool(run, "job_send", {"id": job.id, "text": "^C"}).text.splitlines()[0]
    assert "has not ended" in notice and notice.endswith("Use job_wait or job_cancel.]")


def test_a_tool_that_is_no_command_is_cancelled_and_says_so(run):
    job = run.call("nap", {"seconds": 600}, background=True)
    until(lambda: run.get(job.id).status == "running")
    text = call_tool(run, "job_send", {"id": job.id, "text": "^C"}).text
    assert "was cancelled" in text and "it was interrupted" in text


def test_a_call_that_has_ended_keeps_its_result(run):
    assert run.interrupt(sh(run, "echo done").id).status == "succeeded"


@pytest.mark.skipif(sys.platform != "linux", reason="stacks are read through /proc")
def test_the_command_line_reads_stacks_and_interrupts(shared, run):
    job = sh(run, SLEEPER, until="ready")
    assert "<string>:1 in <module>" in shared.command("stacks", job.id).stdout
    assert "KeyboardInterrupt" in shared.command("interrupt", job.id).stdout

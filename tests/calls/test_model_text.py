"""What a model reads of its calls and jobs."""

import re
from dataclasses import replace

import pytest

from reprieve import Limits
from reprieve.adapters import call_tool
from reprieve_policies.activity.waits import WaitingOn
from tests.support.cluster import until
from tests.support.gates import gated, printed

LONG = "seq 100001 101000"


def start(run, **words):
    return call_tool(run, "shell", gated(**words) | {"background": True}).outcomes[0]


def numbers_in(*texts):
    return [int(line) for text in texts for line in text.splitlines() if line.isdigit()]


def test_long_output_is_shown_once_and_job_output_still_has_it(run):
    job = start(run, before=LONG)
    printed(run, job, "101000")
    waits = [call_tool(run, "job_wait", {"id": job.id, "timeout": 0}).text for _ in range(2)]
    cancelled = call_tool(run, "job_cancel", {"id": job.id}).text
    assert numbers_in(*waits, cancelled) == list(range(100001, 101001))
    assert f"not repeated: job_output id={job.id}" in cancelled
    assert len(numbers_in(call_tool(run, "job_output", {"id": job.id}).text)) == 1000


def test_a_completion_has_only_what_is_new(run, tmp_path):
    job = start(run, before=LONG, after="echo 7")
    printed(run, job, "101000")
    call_tool(run, "job_output", {"id": job.id})
    (tmp_path / "gate").touch()
    assert numbers_in(call_tool(run, "job_wait", {}).text) == [7]


def test_what_replaces_a_progress_bar_is_not_taken_for_shown(run, tmp_path):
    job = start(run, before=f"{LONG}; printf '\\r%0900d' 0", after="printf '\\rit broke\\n'")
    until(lambda: run.get(job.id).output.endswith("0" * 900))
    call_tool(run, "job_wait", {"id": job.id, "timeout": 0})
    (tmp_path / "gate").touch()
    assert call_tool(run, "job_wait", {"id": job.id}).text.endswith("\nit broke")


def test_short_output_is_given_again_in_case_a_reply_was_lost(run, tmp_path):
    job = start(run, after="echo 7")
    (tmp_path / "gate").touch()
    assert [numbers_in(call_tool(run, "job_wait", {"id": job.id}).text) for _ in range(2)] == [[7], [7]]


def test_job_output_on_a_job_that_has_just_ended_is_its_result(run, tmp_path):
    job = start(run, after="echo 7; exit 3")
    (tmp_path / "gate").touch()
    until(run.completions)
    text = call_tool(run, "job_output", {"id": job.id}).text
    assert numbers_in(text) == [7] and "exit code 3" in text and run.completions() == []


def test_the_pages_of_an_ended_job_are_not_repeated_by_its_completion(run):
    job = run.call("shell", {"command": "seq 1000001 1003000"}, background=True)
    until(run.completions)
    pages = [call_tool(run, "job_output", {"id": job.id, "cursor": at}).text for at in (0, 16_000)]
    assert numbers_in(*pages) == list(range(1000001, 1003001))


@pytest.mark.parametrize(("tool", "args"), [("shell", {"command": "seq 1 20000"}), ("count", {"to": 20000})])
def test_a_gap_says_how_to_read_it(run, tool, args):
    gap = r"\n\[… [\d,]+ characters omitted: job_output id=(\S+) cursor=(\d+) reads them …\]\n"
    text, id, cursor, _ = re.split(gap, call_tool(run, tool, args).text)
    while cursor:
        page = call_tool(run, "job_output", {"id": id, "cursor": int(cursor)}).text
        notes, rest = re.fullmatch(r"((?:\[.*\]\n)+)((?s:.*))", page).groups()
        text, cursor = text + rest, "".join(re.findall(r"cursor=(\d+)", notes))
    assert text.split() == [str(number) for number in range(1, 20001)]


def test_a_searchs_value_is_for_programs_only(run, tmp_path):
    (tmp_path / "hay").write_text("needle\n")
    reply = call_tool(run, "grep", {"pattern": "needle"})
    assert (reply.text, reply.outcomes[0].value) == ("hay:1:needle", {"complete": True})


def test_a_deadlock_is_told_apart_from_a_build(run):
    stuck = call_tool(run, "shell", {"command": "flock held flock held true", "background": True}).outcomes[0]
    working = call_tool(run, "shell", gated() | {"wait": 0.2}).text
    until(lambda: run.get(stuck.id).waiting_on)
    for text in (
        call_tool(run, "job_wait", {"id": stuck.id, "timeout": 0}).text,
        call_tool(run, "job_list", {}).text,
    ):
        assert "may be stuck" in text and "waits for a lock" in text
    assert "stuck" not in working and "Hard limit: 20 min." in working


def test_job_wait_ends_when_the_job_asks_for_input(run):
    command = {"command": "sleep 0.3; read -p 'Name? '", "tty": True, "background": True}
    job = call_tool(run, "shell", command).outcomes[0]
    for args in ({"id": job.id, "timeout": 600}, {"id": job.id}, {}):
        assert re.search("wait(s|ing) for input", call_tool(run, "job_wait", args).text)


def test_job_wait_says_whether_the_awaited_text_came(run):
    job = start(run, before="echo ready")
    assert (
        " printed the awaited text, and is" in call_tool(run, "job_wait", {"until": ["READY", "error"]}).text
    )
    assert "has not printed" in call_tool(run, "job_wait", {"id": job.id, "until": "done", "timeout": 0}).text


def test_a_promotion_notice_is_at_most_50_tokens(run):
    job = replace(
        run.call("shell", gated(), soft=0.05), output="", status="running", ran_s=123.4, usual_s=0.123
    )
    kinds = ("input", "listening", "lock", "pipe", "other", "network", "timer")
    waits = [
        WaitingOn(kind, *words) for kind in kinds for words in [(None, None), ("p" * 99, "d" * 200 + ":8080")]
    ]
    states = [{"waiting_on": wait, "activity": "quiet", "quiet_s": 100.0} for wait in [None, *waits]]
    states += [
        {"activity": "working"},
        {"activity": "unreachable"},
        *({"status": "queued", "workers": count} for count in (0, 1)),
    ]
    for state in states:
        for more in ({}, {"promoted_by": "step", "same_as": job.id, "outlier": True, "category": "c" * 40}):
            notice = str(replace(job, limits=Limits(1, 1234, ""), **state, **more))
            assert len(notice) <= 4 * 50 and job.id in notice and "Hard limit: 20.6 min." in notice

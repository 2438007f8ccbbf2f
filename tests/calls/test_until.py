import pytest

from reprieve import UsageError
from tests.support.cluster import until
from tests.support.gates import gated, printed, sh


def test_a_call_returns_at_its_text_and_goes_on_as_a_job(run, tmp_path):
    (tmp_path / "app").mkdir()
    command = gated("../gate", before="cd app; echo Server READY", after="echo bye")
    job = run.call("shell", command, soft=100, until=["error", "ready"])
    assert (job.status, job.promoted_by, job.output, job.limits.hard) == (
        "running",
        "request",
        "Server READY\n",
        None,
    )
    assert sh(run, "pwd").output.strip() == str(tmp_path / "app")
    (tmp_path / "gate").touch()
    assert [(done.id, done.status) for done in run.completions(30)] == [(job.id, "succeeded")]


def test_a_call_that_ends_without_its_text_is_an_ordinary_call(run):
    outcome = sh(run, "echo crashed; exit 3", until="ready")
    assert (outcome.status, outcome.promoted, run.completions()) == ("failed", False, [])


def test_the_soft_limit_still_holds(run):
    assert run.call("shell", gated(), soft=0.3, until="ready").promoted_by == "soft"
    assert run.call("shell", gated(), soft=0.3, on_soft="kill", until="ready").status == "timed_out"


def test_a_call_that_became_ready_is_not_killed_at_its_soft_limit(run):
    job = run.call("shell", gated(before="echo ready"), soft=3, on_soft="kill", until="ready")
    assert until(lambda: (now := run.get(job.id)).ran_s > 3.5 and now, every=0.2).status == "running"


def test_a_background_call_waits_for_its_text_too(run):
    job = run.call("shell", gated(before="sleep 0.2; echo ready"), soft=100, background=True, until="ready")
    assert (job.status, job.output) == ("running", "ready\n")


def test_a_text_is_found_across_pieces_and_beyond_what_the_result_shows(run, tmp_path):
    job = run.call(
        "shell", gated(before="seq 9000; printf Stra", after="echo ße; seq 9000; sleep 600"), background=True
    )
    printed(run, job, "Stra")
    assert run.wait(job.id, 0, until="omitted").status == "running"
    (tmp_path / "gate").touch()
    found = run.wait(job.id, until="STRASSE")
    assert found.status == "running" and "Straße" in run.output(job.id).text


def test_a_line_that_is_being_redrawn_counts(run):
    job = sh(run, r"printf '10%%\r100%% done'; sleep 600", soft=100, until="100% done")
    assert job.promoted_by == "request"


@pytest.mark.parametrize("bad", ["", [], [""], 5, [None], "x" * 1001])
def test_a_bad_text_is_refused_before_anything_runs(run, tmp_path, bad):
    with pytest.raises(UsageError, match="until must be a text"):
        sh(run, "touch ran", until=bad)
    assert run.jobs() == [] and not (tmp_path / "ran").exists()

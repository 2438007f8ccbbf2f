from itertools import count

import pytest

from reprieve.report.findings import sum_up
from reprieve.report.selection import Selection
from reprieve_policies.analysis.diagnosis import (
    CUT_SHORT,
    HANGING,
    HELD,
    LONG,
    REFUSED,
    STARVED,
    THRASHING,
    TIGHT,
    UNEXPLAINED,
    diagnose,
)
from reprieve_policies.analysis.history import Call, Event, Fate, Hold, Journal, Run, Step, Stop
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.catalog import Catalog

_numbers = count()


def call(start, seconds, tool="grep", **changes):
    times = {"submitted": start, "started": start, "ran": seconds, "ended": start + seconds}
    id = f"{next(_numbers)}-r"
    plain = dict.fromkeys(Call._fields) | {"id": id, "fingerprint": id, "status": "succeeded", "hang": False}
    return Call(**plain | times | {"tool": tool, "category": "search"} | changes)


def timeout(start, seconds, tool="grep", **changes):
    hung = {"stop": Stop("hung", "hard", idle=seconds)}
    return call(start, seconds, tool, status="timed_out", clock=f"tool:{tool}", **hung | changes)


def step(start, seconds, calls, clock=None):
    return Step("r", 1, start, seconds, calls, clock)


def run(calls=(), steps=(), clock="run_wall_clock", id="r", **facts):
    """It lasts 100 s."""
    return Run(id, 0, closed=100, clock=clock, calls=list(calls), steps=list(steps), **facts)


def refused(at, clock=None, **changes):
    return call(at, 0, status="refused", started=None, ran=None, clock=clock, **changes)


def expired(start, seconds, **changes):
    return call(start, seconds, status="timed_out", started=None, ran=None, clock="queue:search", **changes)


def in_step(calls, step_clock, seconds=60, **facts):
    """A run of one step, which overran."""
    made = sum(each.status != "refused" for each in calls)
    calls = [each._replace(step=1) for each in calls]
    return run(calls, [step(0, seconds, made, step_clock)], **{"clock": None} | facts)


def alike(calls):
    return [each._replace(fingerprint="a") for each in calls]


THREE_FILES = [call(0, 1), call(1, 1), refused(2, "step_call_cap")]
BEHIND_ONE_SLOT = [call(at, 3, submitted=0) for at in (15, 35, 55)]
STEADY = [call(at, 4) for at in range(10, 100, 5)]
FAILING = [each._replace(status="failed") for each in STEADY]
EVEN_STEPS = [step(at, 5, 1) for at in range(10, 100, 5)]
WORKING = Stop("working", "hard")
JOB = call(5, 95, status="cancelled", promoted_by="soft")


def expiry_with_job(quiet):
    return Event(
        "expiry", 100, "r", None, "run_step_cap", None, [{"id": JOB.id, "elapsed_s": 95, "quiet_s": quiet}]
    )


CASES = {
    "a quiet call that the run stopped": (run([call(5, 95, hang=True)]), HANGING),
    "timeouts in a run with no budget": (run([timeout(0, 20), timeout(20, 20)], clock=None), HANGING),
    "work until a hard limit": (run([timeout(0, 90, stop=WORKING)]), CUT_SHORT),
    "a short hang, then long work": (run([timeout(0, 30), timeout(30, 70, stop=WORKING)]), CUT_SHORT),
    "work until the run's clock": (run([call(0, 100, stop=Stop("working"))]), LONG),
    "a server at its hard limit": (run([timeout(0, 90, stop=Stop("waiting", "hard"))], clock=None), None),
    "a child's hang": (run(children=[run([timeout(0, 90)], id="c")]), HANGING),
    "a quiet job, closed without landing": (run([JOB], expiry=expiry_with_job(94)), HANGING),
    "a working job, closed without landing": (run([JOB], expiry=expiry_with_job(0.1)), LONG),
    "one early timeout": (run([timeout(0, 5), *STEADY]), LONG),
    "short timeouts in parallel": (run([timeout(0, 10) for _ in range(9)]), LONG),
    "retries at the call cap": (in_step(alike(THREE_FILES), "step_call_cap"), THRASHING),
    "three files under a cap of two": (in_step(THREE_FILES, "step_call_cap"), TIGHT),
    "guess after guess": (
        in_step([call(at, 1, status="failed") for at in range(9)], "step_deadline"),
        THRASHING,
    ),
    "work past the deadline": (in_step([*STEADY[:9], refused(60, "step_deadline")], "step_deadline"), TIGHT),
    "a model slower than its step": (in_step([refused(60, "step_deadline")], "step_deadline"), TIGHT),
    "slow calls in parallel": (in_step([call(0, 60) for _ in range(3)], "step_deadline"), None),
    "parallel calls behind one slot": (in_step(BEHIND_ONE_SLOT, "step_deadline"), STARVED),
    "like calls behind one slot": (in_step(alike(BEHIND_ONE_SLOT), "step_deadline"), STARVED),
    "a step held back": (in_step([call(55, 5, submitted=0, hold=Hold(55, "a rate"))], "step_deadline"), HELD),
    "one step of retries eats the run": (in_step(alike(STEADY), None, 95, clock="run_wall_clock"), THRASHING),
    "one step of work eats the run": (in_step(STEADY, None, 95, clock="run_wall_clock"), LONG),
    "queue timeouts with no wall": (run([expired(0, 5)], clock=None), STARVED),
    "one queue timeout among many calls": (run([expired(0, 5), *STEADY], clock=None), STARVED),
    "a timeout while held back": (run([expired(0, 5, hold=Hold(5, "a rate"))], clock=None), HELD),
    "every call refused": (run(alike([refused(at) for at in range(9)]), clock="run_step_cap"), REFUSED),
    "an open breaker": (run([refused(0, "breaker:grep")], clock=None), REFUSED),
    "one refusal among many calls": (run([refused(0), *STEADY], clock=None), None),
    "calls after a landing": (run([refused(60)], clock=None, landed=50), None),
    "calls after the tokens ran out": (run([refused(60, "run_token_cap")], clock="run_token_cap"), LONG),
    "one call over and over": (run([call(at, 1, fingerprint="a") for at in range(9)]), THRASHING),
    "a guess at each step": (run([call(at, 1, status="failed") for at in range(5)]), THRASHING),
    "five of the same call": (run(alike(STEADY[:5])), THRASHING),
    "failing tests after each edit": (run([*STEADY[1:], *alike(FAILING)]), LONG),
    "calls still queued at the wall": (
        run([call(0, 50), call(50, 50, submitted=0), refused(0, "insufficient_budget", ended=100)]),
        STARVED,
    ),
    "tests after each edit": (run([*STEADY, *(call(at, 1, fingerprint="a") for at in range(18))]), LONG),
    "one slow call at a step's deadline": (run(steps=[step(0, 60, 1, "step_deadline")]), LONG),
    "one capped step among many": (run(steps=[step(0, 2, 5, "step_call_cap"), *EVEN_STEPS]), LONG),
    "time spent in the queue": (run([call(80, 5, submitted=0)]), STARVED),
    "time held back": (run([call(80, 5, submitted=0, hold=Hold(79, "a rate"))]), HELD),
    "a short hold, then the queue": (run([call(80, 5, submitted=0, hold=Hold(9, "a rate"))]), STARVED),
    "a call that never started": (run([timeout(0, 90, started=None, ran=None, stop=None)]), STARVED),
    "steady work": (run(STEADY, EVEN_STEPS), LONG),
    "steady work that finished": (run(STEADY, EVEN_STEPS, clock=None), None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_diagnosis_of(case):
    story, kind = CASES[case]
    assert getattr(diagnose(story), "kind", None) == kind


def findings(runs=(), rules=None, **entries):
    journal = Journal({each.id: each for each in runs}, **entries)
    return sum_up(journal, journal, Catalog(rules or Rules(), {}), Selection(until=100))


def fired(clock, times, call=None, kind="expiry"):
    return [Event(kind, 1, "r", None, clock, call, [])] * times


@pytest.mark.parametrize(("wall", "tool", "warned"), [(9, 1, True), (8, 1, False), (1, 0, False)])
def test_the_warning_that_one_clock_does_the_firing(wall, tool, warned):
    consequences = fired("run_wall_clock", 50, "c") + fired("tool:a", 50, "c", "promotion")
    found = findings(
        [run()], events=fired("run_wall_clock", wall) + fired("tool:a", tool, "c") + consequences
    )
    assert any("run_wall_clock did 90%" in warning for warning in found["warnings"]) == warned
    assert len(found["warnings"]) == warned


@pytest.mark.parametrize(("quiet", "kind"), [(85, HANGING), (20, UNEXPLAINED), (None, UNEXPLAINED)])
def test_a_timeout_with_no_stop_is_a_hang_only_if_its_expiry_saw_a_long_silence(quiet, kind):
    old = timeout(0, 90, stop=None)
    in_flight = [{"id": old.id, "elapsed_s": 90, "quiet_s": quiet}] if quiet else []
    journal = Journal(calls=[old], events=[Event("expiry", 90, "r", None, old.clock, old.id, in_flight)])
    journal.explain_silent_timeouts()
    found = findings([run(journal.calls)], calls=journal.calls)
    assert [row["diagnosis"] for row in found["diagnoses"]] == [kind]
    assert bool(found["hangs"]) == bool(found["suggestions"]["tools"]) == (kind == HANGING)


def test_the_warning_that_jobs_are_rerun():
    fates = [Fate(None, "shell", fate) for fate in ("rerun", "rerun", "collected")]
    assert "rerun (2) than collected (1)" in findings([run()], fates=fates)["warnings"][0]

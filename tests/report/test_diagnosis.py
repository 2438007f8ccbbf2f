import tomllib
from dataclasses import replace
from itertools import count

import pytest

from reprieve import Budget
from reprieve.report.findings import sum_up
from reprieve.report.selection import Selection
from reprieve_policies.analysis.diagnosis import (
    CUT_SHORT,
    HANGING,
    HELD,
    LONG,
    STARVED,
    THRASHING,
    UNEXPLAINED,
    diagnose,
)
from reprieve_policies.analysis.history import Call, Event, Fate, Hold, Journal, Run, Step, Stop
from reprieve_policies.limits.rules import Rules, ToolRule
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


STEADY = [call(at, 4) for at in range(10, 100, 5)]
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
    "steps at their call cap": (run(steps=[step(0, 1, 5, "step_call_cap")] * 3), THRASHING),
    "a busy step at its deadline": (run(steps=[step(0, 60, 9, "step_deadline")], clock=None), THRASHING),
    "one unbounded step eats the run": (run(STEADY, [step(0, 5, 1), step(5, 95, 18)]), THRASHING),
    "one call over and over": (run([call(at, 1, fingerprint="a") for at in range(9)]), THRASHING),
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


def test_suggested_tool_limits():
    odd = 'mcp__a__"b[1]"\n'
    calls = [
        *(call(0, seconds, odd) for seconds in range(1, 21)),
        *(call(0, 900, odd, promoted_by="request") for _ in range(5)),
        timeout(0, 500, odd),
        *[call(0, 0.1, "edit_file"), call(0, 400, "build"), call(0, 3, "flaky"), call(0, 3, "strict")] * 3,
        timeout(0, 500, "flaky"),
        call(0, 1, "rare"),
    ]
    rules = Rules(policy="quantile", tools={"strict": {"on_soft": "kill"}})
    suggested = findings(calls=calls, rules=rules)["suggestions"]
    assert suggested["tools"] == {
        odd: {"soft": 19},
        "edit_file": {"soft": 10},
        "build": {"soft": 120},
        "flaky": {"soft": 3, "idle": 60},
    }
    pasted = Rules(**tomllib.loads(suggested["toml"]))
    for tool, limits in suggested["tools"].items():
        assert (
            pasted.rule_for(tool, ToolRule()).model_dump(include={"soft", "idle"}, exclude_none=True)
            == limits
        )


def test_no_soft_limit_is_suggested_that_would_turn_promotion_by_activity_off():
    calls = [call(0, 1, "shell"), call(0, 1, "grep")] * 3
    assert findings(calls=calls)["suggestions"]["tools"] == {"grep": {"soft": 2}}


@pytest.mark.parametrize(
    ("stop", "on_soft", "limits"),
    [
        (WORKING, None, {"hard": 200}),
        (Stop("working", "idle", idle=20), None, {"idle": 40}),
        (Stop("working", "soft"), "kill", {"soft": 120, "hard": 120}),
        (Stop("hung", "idle", idle=100), None, None),
    ],
)
def test_the_limit_that_stopped_working_calls_is_the_one_raised(stop, on_soft, limits):
    stopped = call(0, 60, status="timed_out", clock=f"{stop.limit}:grep", soft=60, hard=100, stop=stop)
    found = findings(calls=[stopped], rules=Rules(tools={"grep": {"on_soft": on_soft}}))
    assert found["suggestions"]["tools"].get("grep") == limits


def test_a_long_run_gets_more_of_each_budget_that_it_would_next_run_out_of():
    budget = {"wall": 1000, "steps": 10, "tokens": 1000, "reserve": 0.2}
    runs = [
        run([], [], None, "short", step_count=2, budget=budget),
        run([], [], "run_step_cap", "long", step_count=10, tokens=600, budget=budget),
    ]
    [suggested] = findings(runs)["suggestions"]["budgets"]
    assert suggested["budget"] == budget | {"steps": 20, "tokens": 1500}


def test_a_suggested_budget_comes_from_normal_steps_and_successful_runs():
    budget = {"wall": 300, "steps": 99, "reserve": 0.1}
    runs = [
        *(run([], [step(0, n, 3)], None, f"ok{n}", step_count=n, budget=budget) for n in (4, 6, 20)),
        run([timeout(0, 90)], [step(0, 90, 1)], id="hung", step_count=70, budget=budget),
        run([], [step(0, 50, 1, "step_deadline")], None, "slow", landed=100, step_count=99, budget=budget),
        replace(run([], [], None, "latest", budget={"reserve": 0.1}, step_count=6), started=10**9),
    ]
    [suggested] = findings(runs)["suggestions"]["budgets"]
    assert suggested["python"] == "Budget(wall=300, steps=12, step=40, calls_per_step=6)"
    assert eval(suggested["python"]) == Budget(**suggested["budget"])

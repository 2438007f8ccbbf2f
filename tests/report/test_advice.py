"""What is suggested, and what is left out. test_advice_spares.py shows that it is safe."""

import tomllib
from dataclasses import replace

import pytest

from reprieve.report.findings import sum_up
from reprieve.report.sections import suggestion_sections
from reprieve.report.selection import Selection
from reprieve_policies.analysis.history import Journal, Stop
from reprieve_policies.limits.rules import Rules, ToolRule
from reprieve_scheduler.dispatch.catalog import Catalog
from tests.report.test_diagnosis import THREE_FILES, WORKING, alike, call, in_step, run, step, timeout

HANG = timeout(0, 500, "shell")


def advice(calls=(), runs=(), *, other_calls=(), other_runs=(), **settings):
    """The others are on record, but outside the report."""
    shown = Journal({each.id: each for each in runs}, list(calls))
    whole = Journal({each.id: each for each in (*runs, *other_runs)}, [*calls, *other_calls])
    return sum_up(shown, whole, Catalog(Rules(**settings), {}), Selection(until=100))["suggestions"]


def healthy(*step_counts, **facts):
    return [
        run([], [step(0, 1, 1)], None, f"ok{n}", step_count=count, **facts)
        for n, count in enumerate(step_counts)
    ]


def budget(runs, **others):
    rows = advice(runs=runs, **others)["budgets"]
    return rows[0]["budget"] if rows else None


def test_a_table_names_its_tool_however_odd():
    odd = 'mcp__a__"b[1]", c\n'
    pasted = Rules(**tomllib.loads(advice([timeout(0, 500, odd)])["toml"]))
    assert pasted.rule_for(odd, ToolRule()).idle == 60


@pytest.mark.parametrize(
    ("tool", "seconds", "had", "soft"),
    [
        ("grep", 3, 60, 6),
        ("grep", 9, 2, 18),
        ("grep", 0.1, 2, None),
        ("grep", 90, 60, None),
        ("shell", 3, 60, None),
    ],
)
def test_a_soft_limit_is_suggested_where_the_one_in_force_is_far_off(tool, seconds, had, soft):
    assert advice([call(0, seconds, tool, soft=had)] * 4)["tools"].get(tool, {}).get("soft") == soft


@pytest.mark.parametrize(
    ("other", "idle"),
    [
        (call(0, 400, "grep"), 60),
        (call(0, 100, "shell"), 200),
        (call(0, 100, "run.exec"), 200),
        (call(0, 400, "shell"), None),
        (call(0, 1, "shell", promoted_by="request"), None),
        (timeout(0, 500, "shell", stop=Stop("hung", "hard", idle=500, kind="timer")), None),
    ],
)
def test_an_idle_limit_allows_for_calls_outside_the_report(other, idle):
    assert advice([HANG], other_calls=[other])["tools"].get("shell", {}).get("idle") == idle


def test_advice_says_what_it_lowers_and_what_else_it_ends():
    assert "a new limit; it also ends a background job" in advice([HANG])["toml"]
    assert 'idle = "60s"  # lowered from 600 s' in advice([HANG], tools={"shell": {"idle": 600}})["toml"]
    [section] = suggestion_sections({"suggestions": advice(runs=healthy(2, 2, 3, budget={"steps": 50}))})
    assert "steps: lowered from 50; step: a new limit" in section.code


def cut(stop):
    return call(0, 60, status="timed_out", clock=f"{stop.limit}:grep", soft=60, hard=120, stop=stop)


@pytest.mark.parametrize(
    ("calls", "rule", "wanted"),
    [
        ([cut(WORKING)], {"hard": 120}, {"tools": {"grep": {"hard": "240s"}}}),
        ([cut(WORKING)], {}, {"categories": {"search": {"hard_floor": "240s"}}}),
        (
            [cut(WORKING)._replace(hard=300)],
            {},
            {"categories": {"search": {"hard_floor": "600s", "hard_ceiling": "600s"}}},
        ),
        ([cut(Stop("working", "idle", idle=20))], {"idle": 20}, {"tools": {"grep": {"idle": "40s"}}}),
        (
            [cut(Stop("working", "soft"))],
            {"on_soft": "kill", "hard": 100},
            {"tools": {"grep": {"soft": "120s", "hard": "120s"}}},
        ),
        ([timeout(0, 500)], {}, {"tools": {"grep": {"idle": "60s"}}}),
        ([call(0, 3, soft=60)] * 4, {}, {"tools": {"grep": {"soft": "6s"}}}),
    ],
)
def test_a_limit_is_suggested_until_it_is_in_force(calls, rule, wanted):
    assert tomllib.loads(advice(calls, tools={"grep": rule})["toml"]) == wanted
    applied = wanted | {"tools": {"grep": rule | wanted.get("tools", {}).get("grep", {})}}
    assert advice(calls, **applied)["toml"] == ""


@pytest.mark.parametrize(
    ("runs", "wanted"),
    [
        (
            healthy(2, 2, 2, 3, 9, 12, budget={"steps": 50}),
            {"steps": 24, "step": 10, "calls_per_step": 2},
        ),
        ([in_step(THREE_FILES, "step_call_cap", budget={"calls_per_step": 2})], {"calls_per_step": 6}),
        (
            [
                run(
                    clock="run_step_cap",
                    step_count=10,
                    tokens=600,
                    budget={"wall": 999, "steps": 10, "tokens": 999},
                )
            ],
            {"wall": 999, "steps": 20, "tokens": 1200},
        ),
        ([replace(run(budget={"wall": 0.5, "reserve": 0.5}), closed=0.1)], {"wall": 4, "reserve": 0.5}),
    ],
)
def test_a_budget_is_suggested_until_it_is_in_force(runs, wanted):
    assert budget(runs) == wanted
    later = replace(run(clock=None, id="later", budget=wanted), started=100)
    assert budget([*runs, later]) is None and budget(runs, other_runs=[later]) is None


def test_retries_and_a_few_runs_change_no_budget():
    assert budget([in_step(alike(THREE_FILES), "step_call_cap", budget={"calls_per_step": 2})]) is None
    assert budget(healthy(2, 2, budget={"steps": 50})) is None


def test_another_tenants_runs_are_spared_but_its_budget_is_not_shown():
    theirs = replace(
        run(clock=None, id="theirs", step_count=20, tenant="b", budget={"tokens": 777}), started=1
    )
    found = budget(healthy(2, 2, 2, tenant="a"), other_runs=[theirs])
    assert found["steps"] == 40 and "tokens" not in found

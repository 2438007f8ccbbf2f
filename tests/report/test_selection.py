"""Narrowing the report, on one record of two tenants."""

import json
import os
import re
import time

import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

from reprieve.cli.report import app
from reprieve.report.charts import timeline
from reprieve.report.selection import Selection
from reprieve_policies.analysis.history import Call, Event, Journal, Run, Stop
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.keys import key
from tests.support.cluster import Cluster
from tests.support.gates import gated, sh


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection")
    tenants = {name: {"workspace_roots": [str(folder / name)]} for name in ("blue", "green")}
    for name in tenants:
        (folder / name).mkdir()
    with Cluster(folder, tool_modules=[], tenants=tenants, sandbox={"enabled": False}) as stack:
        stack.worker("shell")
        client = stack.client()
        with client.start_run(folder / "blue", tenant="blue", agent="lead") as stack.parent:
            with stack.parent.child(agent="helper") as stack.child:
                for pipe in ("one", "two"):
                    os.mkfifo(folder / "blue" / pipe)
                    sh(stack.child, f"cat {pipe}", idle=1.2)  # Silence counts from the first look.
            stack.middle = time.time()
            sh(stack.parent, "true")
        stack.other = client.start_run(folder / "green", tenant="green", agent="billing")
        sh(stack.other, "sleep 9", idle=2.6)
        stack.other.cancel(stack.other.call("shell", gated("never"), soft=0.05).id)
        stack.other.close()
        yield stack


@pytest.fixture
def report(stack, monkeypatch, tmp_path):
    """In this process, since a command takes a second to start."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REPRIEVE_REDIS_URL", stack.url)
    monkeypatch.setattr("gc.disable", lambda: None)

    def report(*flags):
        said = CliRunner().invoke(app, flags, catch_exceptions=False).stdout
        return json.loads(said) if "--json" in flags else " ".join(said.split())

    return report


@pytest.fixture
def east_of_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "XYZ-9")
        time.tzset()
        yield
    time.tzset()


def agents(found):
    return sorted(row["agent"] for row in found["agents"])


def moment(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds)) + f"{seconds % 1:.6f}"[1:]


def test_a_tenant_sees_nothing_of_another(stack, report, monkeypatch, tmp_path):
    assert agents(report("--json")) == ["billing", "helper", "lead"]
    assert agents(report("--tenant", "blue", "--json")) == ["helper", "lead"]
    monkeypatch.setenv("REPRIEVE_TENANT", "green")
    found = report("--json", "--html", "page.html")
    assert (agents(found), found["calls"], found["jobs"]["cancelled"]) == (["billing"], 2, 1)
    for text in (json.dumps(found), (tmp_path / "page.html").read_text(), report("--agent", "helpe")):
        assert not re.search(rf"\b(helper|lead|blue|cat|{stack.parent.id}|{stack.child.id})\b", text)
    with pytest.raises(UsageError, match=f"no run {stack.parent.id} of tenant green is on record"):
        report("--run", stack.parent.id)


def test_a_run_is_reported_with_its_descendants_and_nothing_else(stack, report, tmp_path):
    found = report("--run", stack.parent.id, "--json", "--html", "page.html")
    assert (found["runs"], found["statuses"]) == (2, {"timed_out": 2, "succeeded": 1})
    assert not found["jobs"]["tools"] and [row["clock"] for row in found["clocks"]] == ["idle:shell"]
    page = BeautifulSoup((tmp_path / "page.html").read_text(), "lxml")
    [hang, _] = page.select('.bad[title*="hung"]')
    assert hang.parent.find_previous_sibling().text == "child helper: shell cat"
    assert agents(report("--run", stack.child.id, "--json")) == ["helper"]
    assert agents(report("--agent", "lead", "--json")) == ["helper", "lead"]


def test_a_run_that_does_not_fit_the_other_flags_is_an_error(stack, report):
    with pytest.raises(UsageError, match="belongs to lead, not billing: leave out --agent"):
        report("--agent", "billing", "--run", stack.parent.id)
    with pytest.raises(UsageError, match="outside the window"):
        report("--run", stack.other.id, "--until", moment(stack.middle))
    for flag in ("--run", "--tenant", "--agent", "--since"):
        with pytest.raises(UsageError, match=f"{flag} is empty"):
            report(flag, "")


@pytest.mark.parametrize("flag", ["--since", "--until"])
def test_a_window_that_cuts_a_run_counts_the_calls_that_its_diagnosis_rests_on(stack, report, flag):
    found = report("--tenant", "blue", flag, moment(stack.middle), "--json")
    assert found["statuses"] == {"timed_out": 2, "succeeded": 1}
    assert {row["run"] for row in found["diagnoses"]} == {stack.parent.id, stack.child.id}
    assert any("counted whole" in warning for warning in found["warnings"])


def test_a_time_that_it_shows_can_be_typed_back(report, east_of_utc):
    [(bare, offset)] = re.findall(r"from (\S{19})(\S*) to 2", report("--since", "1h")[:100])
    for typed in (bare, bare + offset):
        assert f"from {bare}{offset} to" in report("--since", typed)


def test_an_empty_report_says_what_to_try(report):
    assert "Widen --since or --until: there are runs from 2" in report("--until", "1h")
    assert "(did you mean billing?). Leave out --agent" in report("--agent", "biling")
    assert "No run of tenant bleu is on record. Check the tenant's name" in report("--tenant", "bleu")


def test_commands_are_ranked_by_how_often_they_hang(report):
    rows = report("--json")["hangs"]
    assert [(row["key"], row["calls"]) for row in rows] == [("cat", 2), ("sleep", 1)]


def test_an_open_run_whose_start_was_dropped_is_still_its_tenants(stack, report):
    run = stack.client().start_run(stack.folder / "blue", tenant="blue", agent="old")
    sh(run, "true")
    history = stack.redis.xrange(key("history"))
    own = [id for id, entry in history if run.id in str(entry)]
    stack.redis.xdel(key("history"), own[0])
    found = report("--tenant", "blue", "--agent", "old", "--json")
    stack.redis.xdel(key("history"), *own)
    assert (found["runs"], found["calls"]) == (1, 1)


def test_an_event_that_has_outlived_its_run_is_no_tenants():
    left = Event("expiry", 1, "gone", "theirs", "tool:theirs", "1-gone", [])
    whole = Journal({"r": Run("r", 0, tenant="blue")}, events=[left])
    assert not Selection(tenant="blue").narrow(whole).events


def call(number, **facts):
    times = {"submitted": number, "started": number, "ended": number + 1, "ran": 1}
    plain = dict.fromkeys(Call._fields) | {"id": f"{number}-r", "tool": "shell", "status": "succeeded"}
    return Call(**plain | times | {"hang": False} | facts)


def marks(run, promotions, title):
    chart = timeline(run, promotions)[0]
    return [mark for mark in chart.iter("i") if title in mark.get("title", "")]


def test_an_early_promotion_is_marked_when_it_happened():
    job = call(0, ended=10, soft=50, promoted_by="soft")
    [mark] = marks(Run("r", 0, calls=[job]), {job.id: 3.6}, "promoted after 3.6 s")
    assert mark.get("style").startswith("left:35.")


def test_a_crowded_timeline_keeps_its_hang():
    hang = call(0, key="cat", status="timed_out", stop=Stop("hung"))
    later = [call(number, key=str(number % 40)) for number in range(1, 2000)]
    assert marks(Run("r", 0, calls=[hang, *later]), {}, "hung")

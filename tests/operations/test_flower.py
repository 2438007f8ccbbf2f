"""Flower's own pages and controls, in a browser."""

import json
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.cluster import ROOT, Cluster, alive, until
from tests.support.flower import SCREENS, needs_chromium, start_flower
from tests.support.gates import gated, pids_in, running, sh

pytestmark = needs_chromium
# A control does the same on any screen, and is hardest to reach on the smallest. Other tests take both.
on_a_phone = pytest.mark.parametrize("screen", ["phone"], indirect=True)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    counter = {"command": [sys.executable, f"{ROOT}/tests/servers/legacy_mcp_server.py"], "stateful": True}
    settings = {"flower": {"password": "petals"}, "mcp": {"counter": counter}, "background_places": 0}
    with Cluster(tmp_path_factory.mktemp("flower"), **settings) as stack:
        stack.first = stack.worker("shell", "default", "file", "mcp", slots=1)
        stack.flower = start_flower(stack)
        yield stack


@pytest.fixture(params=SCREENS)
def screen(request, page):
    page.set_viewport_size(SCREENS[request.param])


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path, agent="team/é", pin=True) as run:
        yield run


def shown(page, outcome, state):
    def facts():
        answer = page.request.get(f"/api/task/info/{outcome.id}")
        return answer.ok and answer.json()["state"] == state and answer.json()

    return until(facts)


def test_tasks_carry_their_tools_name_and_true_state_and_leak_nothing(page, run):
    endings = [
        (run.call("add", {"a": 918273, "b": 0}), "SUCCESS"),
        (sh(run, "echo SECRET; exit 3"), "FAILURE"),
        (sh(run, "echo SECRET; sleep 60", hard=0.2), "FAILURE"),
        (run.call("read_file", {"path": "SECRET"}), "FAILURE"),
        (run.cancel(sh(run, "sleep 60 # SECRET", background=True).id), "REVOKED"),
    ]
    facts = [shown(page, *ending) for ending in endings]
    assert [each["name"] for each in facts] == ["add", "shell", "shell", "read_file", "shell [job]"]
    assert facts[2]["exception"] == "timed_out: tool:shell, at its hard limit of 200 ms"
    page.goto("/tasks")
    for outcome, state in endings:
        expect(page.locator("tr", has_text=outcome.id)).to_contain_text(state)
    page.get_by_role("searchbox").fill("timed_out kwargs:agent=team/é")
    expect(page.locator("#tasks-table tbody tr")).to_contain_text([endings[2][0].id])
    expect(page.locator("#tasks-table tbody tr")).to_have_count(1)
    seen = page.content() + str(facts) + page.request.get("/api/workers?refresh=1").text()
    assert "SECRET" not in seen and "'918273" not in seen and " 918273" not in seen


def test_a_promoted_job_is_retagged_can_be_found_and_terminated(stack, page, screen, run, tmp_path):
    inline = sh(run, "true")
    job = sh(run, "setsid sleep 600 & echo $! >pids; wait", soft=0.2)
    [pid] = pids_in(tmp_path / "pids")
    until(lambda: shown(page, job, "STARTED")["name"] == "shell [job]")
    page.goto("/tasks")
    expect(page.locator("tr", has_text=inline.id)).to_be_visible()
    page.get_by_role("searchbox").fill("[job]")
    expect(page.locator("tr", has_text=inline.id)).to_have_count(0)
    expect(page.locator("tr", has_text=job.id)).to_contain_text("shell [job]")
    page.goto(f"/task/{job.id}")
    page.get_by_role("link", name="shell [job]").click()
    expect(page.locator("tr", has_text=job.id)).to_be_visible()
    expect(page.locator("tr", has_text=inline.id)).to_have_count(0)
    page.go_back()
    page.locator("#task-terminate").click()
    assert run.wait(job.id, 30).status == "cancelled" and not alive(pid)
    shown(page, job, "REVOKED")
    assert stack.password not in page.request.get("/api/workers?refresh=1").text()


def test_a_job_that_ends_well_shows_so(page, run, tmp_path):
    job = running(run, run.call("shell", gated(), soft=0.1))
    (tmp_path / "gate").touch()
    assert shown(page, job, "SUCCESS")["name"] == "shell [job]"


def status(stack):
    found = json.loads(stack.command("status", "--json").stdout)
    return {each["name"]: each for each in found["categories"] + found["workers"]}


def test_depths_agree_with_status_for_pinned_stateful_and_unserved_calls(stack, page, run):
    assert run.call("mcp__counter__count", soft=60).status == "succeeded"
    running(run, run.call("shell", gated(), background=True))
    for tool, args, count in (("shell", gated(), 5), ("mcp__counter__count", {}, 2), ("git_status", {}, 3)):
        for _ in range(count):
            run.call(tool, args, background=True)
    assert all(stack.redis.keys(f"reprieve.{name}@worker:*") for name in ("shell", "mcp"))
    depths = {name: each["depth"] for name, each in status(stack).items() if "depth" in each}
    assert {name: depth for name, depth in depths.items() if depth} == {"shell": 5, "mcp": 2, "git": 3}
    assert page.request.get("/api/queues/length").json()["active_queues"] == [
        {"name": f"reprieve.{name}", "messages": depth} for name, depth in depths.items()
    ]
    for size in SCREENS.values():
        page.set_viewport_size(size)
        page.goto("/broker")
        assert page.locator("tbody td:nth-child(4):visible").all_inner_texts() == list(
            map(str, depths.values())
        )
        assert stack.password not in page.content()
    page.goto("/jobs")
    for name, depth in depths.items():
        expect(page.locator(f"[data-category={name}]")).to_contain_text(f"· {depth} queued")


@on_a_phone
def test_a_queued_call_can_be_revoked_and_no_phantom_worker_appears(stack, page, screen, run):
    queued = run.call("git_status", background=True)
    shown(page, queued, "PENDING")
    page.goto(f"/task/{queued.id}")
    page.get_by_role("button", name="Revoke").click()
    assert run.wait(queued.id, 30).status == "cancelled"
    assert shown(page, queued, "REVOKED")["worker"] is None
    assert "Nothing to cancel" in page.request.post(f"/api/task/revoke/{queued.id}").json()["message"]
    page.goto("/workers")
    expect(page.locator("#workers-table tbody")).to_contain_text(stack.first.name)
    assert "queue@" not in page.content() + page.request.get("/api/workers?status=1").text()


def test_only_the_health_check_answers_without_a_login(stack, page):
    for path in ("/metrics", "/jobs", "/broker", "/worker/any", "/api/queues/length"):
        assert httpx.get(stack.flower.url + path).status_code == 401
    assert httpx.post(f"{stack.flower.url}/api/task/revoke/any").status_code == 401
    assert httpx.get(f"{stack.flower.url}/healthcheck").text == "OK"
    assert "flower_events_total" in page.request.get("/metrics").text()

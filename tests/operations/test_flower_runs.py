"""Runs, Tasks and Broker in a browser, under a URL prefix."""

import re
import signal
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from reprieve import Budget
from reprieve.cli.services import _showing_commands_on_loopback
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import Cluster, alive, until
from tests.support.flower import SCREENS, needs_chromium, start_flower, toast
from tests.support.gates import pids_in, sh

pytestmark = needs_chromium

FLOWER = {"password": "petals", "url_prefix": "ops/flower"}
MARKUP = "\"'><img src=x onerror=boom()>&amp;"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    settings = {"tenants": {"acme": {"workspace_roots": ["/"]}}, "sandbox": {"enabled": False}}
    with Cluster(tmp_path_factory.mktemp("runs"), flower=FLOWER, **settings) as stack:
        stack.first = stack.worker("shell", "default")
        stack.flower = start_flower(stack)
        yield stack


@pytest.fixture(scope="module")
def client(stack):
    return stack.client()


def row(page, call):
    return page.locator(f"#call-{call.id}")


def refresh(page):
    page.wait_for_load_state()
    page.evaluate("refresh()")


def fits_each_screen(page, picture):
    for name, size in SCREENS.items():
        page.set_viewport_size(size)
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=f"{picture}-{name}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
    page.set_viewport_size(SCREENS["desktop"])
    assert not page.locator("main img").count()


def test_one_click_from_any_call_tells_its_runs_story(stack, client, page, tmp_path):
    workspace = tmp_path / "SECRET"
    workspace.mkdir()
    (workspace / "SECRET.py").write_text("import os\nos.mkfifo('fifo')\nopen('fifo')\n")
    (workspace / "stuck.py").write_text("import SECRET")
    budget = Budget(wall="30m", steps=10, tokens=1000)
    run = client.start_run(workspace, agent=MARKUP, name=MARKUP, tenant="acme", budget=budget)
    child = run.child(agent="helper")
    run.spend(tokens=250)
    with run.step():
        failed = sh(run, f"exit 3 # SECRET {MARKUP}")
        slow = sh(run, "sleep 60 # SECRET", hard=0.2)
    run.exec(["true"])
    stuck = sh(run, "python3 stuck.py", background=True)
    until(lambda: run.get(stuck.id).where)
    run.cancel(stuck.id)
    queued = run.call("git_diff", {"revision": "UNMASKED"}, background=True)

    page.set_viewport_size(SCREENS["desktop"])
    page.goto("jobs")
    row(page, queued).get_by_role("link", name=run.id, exact=True).click()
    expect(row(page, queued)).to_have_attribute("aria-current", "true")
    page.goto("tasks")
    task = page.locator("tr", has_text=slow.id)
    expect(task).to_contain_text("timed_out: tool:shell, at its hard limit of 200 ms")
    assert page.locator(".dataTables_scrollBody").evaluate("box => box.scrollWidth <= box.clientWidth")
    fits_each_screen(page, tmp_path / "tasks")
    task.get_by_role("link", name=f"run={run.id}").click()
    expect(row(page, slow)).to_have_attribute("aria-current", "true")
    expect(page.locator("#run-calls tbody tr")).to_contain_text(
        [
            re.compile("1step 1.*failed.*exit code 3", re.DOTALL),
            re.compile("timed_out.*tool:shell, at its hard limit of 200 ms", re.DOTALL),
            re.compile("run.exec.*succeeded", re.DOTALL),
            re.compile("cancelled.*by its agent.*last seen: python stuck.py waits for a pipe", re.DOTALL),
            re.compile("git_diff.*queued.*no worker", re.DOTALL),
        ]
    )
    expect(page.locator("[data-budget=Tokens]")).to_contain_text("250 of 1,000, with 650 left")
    expect(page.locator("[data-budget=Steps]")).to_contain_text("1 of 10, with 9 left")
    for words in (f"agent {MARKUP}, of tenant acme", f"is served by {stack.first.name}", child.id):
        expect(page.locator("#run-facts")).to_contain_text(words)
    assert "SECRET" not in page.content()
    page.goto(f"task/{slow.id}")
    assert "Clock" not in page.locator("main").inner_text()
    page.get_by_role("link", name="Show its run").click()
    expect(row(page, slow)).to_have_attribute("aria-current", "true")

    page.wait_for_load_state()  # Its script has yet to come.
    stack.flower.stop(signal.SIGTERM)
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("Flower is not answering")
    expect(row(page, slow)).to_have_count(0)
    port = urlsplit(stack.flower.url).port
    stack.flower = start_flower(stack, port, flower=FLOWER | {"show_commands": True})
    page.goto(f"task/{failed.id}")
    expect(row(page, failed).locator("code")).to_have_text(f"exit 3 # SECRET {MARKUP}")
    expect(row(page, stuck)).to_contain_text("at SECRET.py:3")
    assert "UNMASKED" not in page.content() + page.request.get("jobs").text()
    expect(page.locator("#run-facts")).to_contain_text(str(workspace))
    fits_each_screen(page, tmp_path / "run")
    page.get_by_role("link", name="jobs · 2").click()
    expect(page.locator("#run-calls tbody tr")).to_contain_text([stuck.id, queued.id])
    expect(row(page, slow)).to_have_count(0)
    page.get_by_role("link", name=child.id).click()
    expect(page.locator("#run-facts")).to_contain_text(re.compile(f"is served by.*Parent{run.id}", re.DOTALL))

    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("#runs-rows tr")).to_contain_text([child.id, run.id])
    fits_each_screen(page, tmp_path / "runs")
    page.get_by_role("link", name=MARKUP, exact=True).click()
    expect(page.locator("#runs-rows tr")).to_have_count(1)
    run.close()


def test_closing_a_run_asks_first_and_needs_our_own_page_and_the_login(stack, client, page, tmp_path):
    run = client.start_run(tmp_path, agent="builder")
    child = run.child()
    job = sh(child, "echo $$ >pids; sleep 600", background=True)
    [pid] = pids_in(tmp_path / "pids")
    close = f"{stack.flower.url}api/run/close/{run.id}"
    assert httpx.post(close).status_code == 401
    assert {httpx.get(stack.flower.url + path).status_code for path in ("runs", f"runs/{run.id}")} == {401}
    assert httpx.get(f"{stack.flower.url}task/{job.id}").status_code == 401
    assert page.request.post(close, headers={"Sec-Fetch-Site": "cross-site"}).status == 403
    page.set_viewport_size(SCREENS["phone"])
    page.goto(f"runs/{run.id}")
    button = page.get_by_role("button", name="Close run")
    page.evaluate("() => { window.confirm = (question) => { window.asked = question; return false; } }")
    button.click()
    assert f"Close run {run.id}, of builder?" in page.evaluate("asked")
    refresh(page)
    assert child.get(job.id).status == "running"

    page.reload()
    assert f"Closed run {run.id}. Each call that was running ends once" in toast(page, button)
    expect(page.locator("#run-facts")).to_contain_text("by an operator (flower:reprieve)")
    expect(button).to_have_count(0)
    assert child.wait(job.id, 30).status == "cancelled" and not alive(pid)
    assert "already closed" in page.request.post(close).json()["message"]
    assert run.id in page.request.get("runs?state=closed").text()
    assert run.id not in page.request.get("runs?state=open").text()

    stack.redis.delete(key("run", run.id), key("store", run.id))  # As at the end of its retention.
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("Redis has no run with this id")
    assert "Nothing to close" in page.request.post(close).json()["message"]
    assert f"run-{run.id}" not in page.request.get("runs").text()
    for path in (f"task/abc-{run.id}", f"runs/{child.id}:store", "runs/%3Cimg%20src=x%3E", "task/other"):
        answer = page.request.get(path)
        assert answer.status == 404 and "<img src=x" not in answer.text()


def test_a_long_run_opens_at_the_call_that_was_clicked(client, page, tmp_path):
    with client.start_run(tmp_path, budget=Budget(calls_per_step=1)) as run, run.step():
        calls = [run.call("add", {"a": n, "b": 0}) for n in range(105)]  # All but one are refused.
        page.goto(f"task/{calls[102].id}")
        expect(row(page, calls[102])).to_be_in_viewport()
        expect(row(page, calls[102])).to_contain_text("step_call_cap")
        expect(page.locator("footer")).to_contain_text("Showing 101 to 105 of 105")
        page.get_by_role("link", name="Previous").click()
        expect(page.locator("footer")).to_contain_text("Showing 1 to 100 of 105")
        ids = page.locator("tbody tr").evaluate_all("rows => rows.map(row => row.id)")
        assert ids == [f"call-{call.id}" for call in calls[:100]]


def test_looking_at_a_run_does_not_keep_it_from_being_abandoned(stack, page, tmp_path):
    id = stack.command("run", "start", "--workspace", tmp_path, abandon_after=0.5).stdout.strip()
    until(lambda: "abandoned" in page.request.get(f"runs/{id}").text(), every=0.1)


def test_the_broker_page_keeps_itself_current(client, page, tmp_path):
    page.goto("broker")
    depth = page.locator('[id="reprieve.file"] td:nth-child(4)')
    expect(depth).to_have_text("0")
    with client.start_run(tmp_path) as run:
        run.call("list_directory", {"path": "."}, background=True)
        expect(depth).to_have_text("1")
        fits_each_screen(page, tmp_path / "broker")


@pytest.mark.parametrize(
    ("flower", "shown"),
    [
        ({}, True),
        ({"address": "localhost"}, True),
        ({"address": "::1"}, True),
        ({"show_commands": False}, False),
        ({"address": ""}, False),
        ({"address": "0.0.0.0"}, False),
        ({"address": "0.0.0.0", "show_commands": True}, True),
    ],
)
def test_up_shows_commands_on_loopback_unless_that_is_set(flower, shown):
    assert _showing_commands_on_loopback(Settings(flower=flower)).flower.show_commands is shown

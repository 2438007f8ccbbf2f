"""The Jobs page in a browser. This Flower has a URL prefix, and Redis is on a socket, in database 2."""

import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.cluster import Cluster, alive, until
from tests.support.flower import SCREENS, needs_chromium, start_flower, toast
from tests.support.gates import gated, pids_in, running, sh

pytestmark = needs_chromium

FLOWER = {"password": "petals", "url_prefix": "ops/flower"}
MARKUP = "\"'><img src=x onerror=boom()>&amp;"


@pytest.fixture(scope="module")
def stack():
    with (
        TemporaryDirectory() as folder,  # A socket's path must be short.
        Cluster(folder, redis_options=["--unixsocket", f"{folder}/s"], flower=FLOWER, max_jobs=100) as stack,
    ):
        stack.settings["redis_url"] = f"unix://:{stack.password}@{folder}/s?db=2"
        stack.settings |= {"tenants": {"acme": {"workspace_roots": ["/"], "max_running": 2}}, "audit": True}
        stack.settings["sandbox"] = {"enabled": False}
        stack.worker("shell")
        stack.flower = start_flower(stack)
        yield stack


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path, agent="builder") as run:
        yield run


def row(page, call):
    return page.locator(f"#call-{call.id}")


def soon(page, condition):
    """Refreshes without waiting for the page's own timer, until the condition is true."""
    page.wait_for_load_state()
    until(lambda: condition() or page.evaluate("refresh()") or condition(), every=0.1)


def listed(page, *calls):
    ids = [f"call-{call.id}" for call in calls]
    soon(page, lambda: page.locator("#jobs-rows tr").evaluate_all("rows => rows.map(row => row.id)") == ids)


def task(page, call):
    answer = page.request.get(f"api/task/info/{call.id}")
    return answer.json() if answer.ok else {}


@pytest.mark.parametrize("screen", SCREENS)
def test_an_operator_finds_an_agents_job_and_cancels_it(stack, page, run, tmp_path, screen):
    page.set_viewport_size(SCREENS[screen])
    page.goto("tasks")
    if screen == "phone":
        page.get_by_label("Toggle navigation").click()
    page.get_by_role("link", name="Jobs").click()
    with (
        stack.client().start_run(tmp_path, agent=MARKUP, tenant="acme") as other,
        ThreadPoolExecutor() as threads,
    ):
        asking = run.call("shell", {"command": "echo $$ >pids; read -p 'SECRET? ' answer", "tty": True})
        waited_for = threads.submit(other.call, "shell", gated(before="echo $$ >more"))
        pids_in(tmp_path / "more")
        queued = other.call("git_status", background=True)
        soon(page, lambda: page.locator("#jobs-rows tr").count() == 3)
        page.screenshot(path=tmp_path / f"{screen}.png", full_page=True)
        for words in ("builder", run.id, "shell", "job", "of 20 min hard", "waits for input"):
            expect(row(page, asking)).to_contain_text(words)
        expect(page.locator("#jobs-rows tr").nth(1)).to_contain_text(" soft")
        expect(row(page, queued)).to_contain_text(re.compile("acme.*no worker", re.DOTALL))
        expect(page.locator("[data-category=git]")).to_contain_text("1 queued")
        expect(page.locator("[data-category=shell]")).to_contain_text("1 worker")
        assert "SECRET" not in page.content() and not page.locator("main img").count()
        assert page.evaluate("document.documentElement.scrollWidth") == SCREENS[screen]["width"]
        row(page, queued).get_by_role("button").focus()
        (tmp_path / "gate").touch()
        waited_for.result()
        listed(page, asking, queued)
        expect(row(page, queued).get_by_role("button")).to_be_focused()

        for words, found in (("BUILDER shell", [asking]), ("secret", []), ("", [asking, queued])):
            page.get_by_role("searchbox").fill(words)
            listed(page, *found)
        row(page, queued).get_by_role("link", name=MARKUP, exact=True).click()
        listed(page, queued)
        assert not page.locator("main img").count()
        page.get_by_title("Remove this filter").click()
        for state, found in (
            ("Queued", [queued]),
            ("Waiting on something", [asking]),
            ("All", [asking, queued]),
        ):
            page.get_by_role("link", name=state, exact=True).click()
            listed(page, *found)

        for call, owner in ((asking, run), (queued, other)):
            assert call.id in toast(page, row(page, call).get_by_role("button", name="Cancel"))
            ended = owner.wait(call.id, 30)
            assert ended.status == "cancelled" and "operator" in ended.error
        last = stack.command("audit").stdout.splitlines()[-2:]
        assert [json.loads(line)["cancelled_by"] for line in last] == ["flower:reprieve"] * 2
        assert not alive(*pids_in(tmp_path / "pids"))
        listed(page)


def test_the_page_says_why_calls_wait(stack, page, tmp_path):
    client = stack.client()
    os.mkfifo(tmp_path / "fifo")

    def unfinished():
        return json.loads(stack.command("ps", "--json").stdout)

    with (
        ThreadPoolExecutor() as threads,
        client.start_run(tmp_path, tenant="acme") as limited,
        client.start_run(tmp_path) as waiting,
    ):
        jobs = [sh(limited, f"sleep 600 # {n}", background=True) for n in range(5)]
        for command in ("cat fifo", "sleep 600"):
            threads.submit(sh, waiting, command, soft=120, on_soft="kill")
        page.goto("jobs?state=waiting")
        rows = page.locator("#jobs-rows tr", has_text="running")
        soon(page, lambda: rows.count() == 2)
        expect(rows.filter(has_text="waits for a pipe")).to_contain_text("running")
        expect(rows.filter(has_text="waits for a timer")).not_to_contain_text("stuck")
        waits = {each["label"]: each["waiting_on"]["kind"] for each in unfinished() if not each["promoted"]}
        assert waits == {"cat fifo": "pipe", "sleep 600": "timer"}

        page.get_by_label("Tenant").select_option("acme")
        page.wait_for_url("**/jobs?state=waiting&tenant=acme")
        listed(page, *jobs[:2])
        page.get_by_role("link", name="All", exact=True).click()
        page.wait_for_url("**/jobs?tenant=acme")
        listed(page, *jobs)
        card, limit = page.locator("[data-category=shell]"), "tenant acme is limited to 2 at once"
        expect(card).to_contain_text(re.compile(r"3 queued, for [1-9][\d.]* s"))
        expect(card).not_to_have_class(re.compile("danger"))
        expect(page.locator("#jobs-advice")).to_contain_text(f"3 held back, the oldest because {limit}")
        expect(row(page, jobs[4])).to_contain_text(limit)
        assert re.search(rf"shell .* 3 +[1-9][\d.]* s +3 held back.*{limit}", stack.command("status").stdout)
        for screen, size in SCREENS.items():
            page.set_viewport_size(size)
            page.screenshot(path=tmp_path / f"{screen}.png", full_page=True)
        assert row(page, jobs[0]).bounding_box()["y"] < min(size["height"] / 2, card.bounding_box()["y"])


def test_a_call_behind_the_worker_that_it_is_pinned_to_names_that_worker(stack, page, tmp_path):
    with ThreadPoolExecutor(9) as threads, stack.client().start_run(tmp_path, pin=True) as run:
        worker = sh(run, "true").worker
        for n in range(9):  # It has eight slots.
            threads.submit(sh, run, f"sleep 600 # {n}", soft=120)
        page.goto("jobs")
        because = f"worker {worker}, which holds its state, is busy"
        soon(page, lambda: because in page.locator("#jobs-advice").inner_text())
        expect(page.locator("#jobs-rows tr", has_text="queued")).to_contain_text(because)
        assert because in stack.command("status").stdout and because in stack.command("ps").stdout


def test_many_calls_come_a_page_at_a_time_and_a_filter_looks_through_all(page, run):
    calls = [run.call("git_status", background=True) for _ in range(52)]
    page.goto("jobs")
    listed(page, *calls[:50])
    page.get_by_role("link", name="Next").click()
    listed(page, *calls[50:])
    expect(page.locator("footer")).to_contain_text("Showing 51 to 52 of 52")
    page.get_by_role("searchbox").fill(calls[7].id)
    listed(page, calls[7])
    assert page.request.get("jobs?page=two").status == 400


def test_another_site_can_neither_use_a_control_nor_frame_one(stack, page, run, tmp_path):
    job = running(run, sh(run, "sleep 600", background=True))
    page.goto(f"worker/{job.worker}")  # The browser now holds the login.
    routes = [f"task/revoke/{job.id}", f"worker/shutdown/{job.worker}", f"worker/pool/grow/{job.worker}"]
    routes.append(f"worker/queue/cancel-consumer/{job.worker}?queue=shell")
    forms = "".join(
        f'<form method=post target=answer action="{stack.flower.url}api/{each}"></form>' for each in routes
    )
    (tmp_path / "index.html").write_text(
        f'{forms}<iframe name=answer></iframe><iframe name=jobs src="{stack.flower.url}jobs"></iframe>'
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    assert "Cancel" not in page.frame("jobs").content()
    for form in page.locator("form").all():
        with page.expect_response(lambda answer: answer.request.method == "POST") as answer:
            form.evaluate("form => form.submit()")
        assert answer.value.status == 403
    assert page.request.get(f"api/{routes[0]}").status == 405
    assert run.get(job.id).status == "running"


def test_the_page_and_the_tasks_are_right_after_a_restart_and_an_outage(stack, page, run, tmp_path):
    ending = running(run, run.call("shell", gated(after="touch ended"), background=True))
    lasting = running(run, sh(run, f"sleep 600 # {MARKUP} {stack.password}", background=True))
    page.goto("jobs")
    listed(page, ending, lasting)
    stack.flower.stop(signal.SIGTERM)
    expect(page.get_by_role("alert")).to_contain_text("Flower is not answering")
    expect(page.locator("#jobs-rows tr")).to_have_count(0)
    port = urlsplit(stack.flower.url).port
    stack.flower = start_flower(stack, port, flower=FLOWER | {"show_commands": True})
    listed(page, ending, lasting)
    expect(row(page, lasting).locator("code")).to_contain_text(f"sleep 600 # {MARKUP} [secret ")
    assert stack.password not in page.content() + page.request.get(f"runs/{run.id}").text()
    facts = until(lambda: task(page, ending))
    assert (facts["state"], facts["name"], facts["worker"]) == ("STARTED", "shell [job]", ending.worker)
    assert "'agent': 'builder'" in facts["kwargs"]

    stack.stop_redis()
    soon(page, lambda: "Redis" in page.locator("#live-problem").inner_text())
    assert not page.locator("#jobs-rows tr").count()
    expect(page.locator("#live-updated")).to_have_text("Update failed")
    stack.flower.send(signal.SIGSTOP)  # So that it surely misses the job's end.
    (tmp_path / "gate").touch()
    until((tmp_path / "ended").exists)
    stack.start_redis()
    assert run.wait(ending.id, 30).status == "succeeded"
    stack.flower.send(signal.SIGCONT)
    listed(page, lasting)
    until(lambda: task(page, ending)["state"] == "SUCCESS")
    row(page, lasting).get_by_role("link", name="shell", exact=True).click()
    page.get_by_role("button", name="Terminate").click()
    assert run.wait(lasting.id, 30).status == "cancelled"

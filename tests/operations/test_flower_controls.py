"""Each of Flower's controls, on a live, a draining, a frozen and a departed worker, in a browser."""

import json
import signal
from dataclasses import dataclass

import pytest
from celery import Celery
from playwright.sync_api import expect

from tests.support.cluster import Cluster, Worker, alive, until
from tests.support.flower import SCREENS, needs_chromium, opened, start_flower, toast
from tests.support.gates import pids_in, running, sh

pytestmark = needs_chromium

# A page in a hidden tab does not look for news, so it keeps the buttons that it was served with.
HIDE = "Object.defineProperty(document, 'hidden', {value: true, configurable: true})"


@dataclass
class Subject:
    worker: Worker
    jobs: dict
    """One for each screen, and two more."""
    pages: dict
    """By path, as they were while it was well."""


def new_worker(stack, lease):
    return stack.worker("shell", "default", slots=2, lease=lease)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    settings = {"flower": {"password": "petals"}, "lost_after": 600, "max_jobs": 100}
    with Cluster(tmp_path_factory.mktemp("controls"), **settings) as stack:
        stack.idle = [new_worker(stack, lease=1)]  # The one to freeze. Flower starts beside a worker.
        stack.flower = start_flower(stack)
        yield stack


@pytest.fixture(scope="module")
def run(stack):
    return stack.client().start_run(stack.folder)


@pytest.fixture(scope="module")
def tab(browser, stack):
    with opened(browser, stack.flower.url) as page:
        page.questions = []
        page.on("dialog", lambda dialog: page.questions.append(dialog.message))
        page.add_init_script(HIDE)
        yield page


@pytest.fixture(params=SCREENS)
def screen(request, tab):
    tab.set_viewport_size(SCREENS[request.param])
    return request.param


def noted(stack, worker):
    return json.loads(stack.redis.hget("reprieve:v1:workers", worker.name) or "{}")


def command(tab, route, worker, **fields):
    answer = tab.request.post(f"/api/worker/{route}/{worker.name}", params=fields)
    assert answer.ok, answer.text()


def rows(tab):
    return {row["hostname"]: row for row in tab.request.get("/workers?json=1").json()["data"]}


def subject(stack, run, tab, jobs=(*SCREENS, "listed", "spare"), lease=4):
    """It has left the shell queue, so that the next worker gets the next jobs."""
    worker = stack.idle.pop() if stack.idle else new_worker(stack, lease)
    started = {
        name: running(run, sh(run, f"echo $$ >{worker.pid}{name}; exec sleep 600", background=True))
        for name in jobs
    }
    for job in started.values():
        assert job.worker == worker.name
        until(lambda job=job: "task-terminate" in tab.request.get(f"/task/{job.id}").text())
    paths = [f"/worker/{worker.name}", *(f"/task/{job.id}" for job in started.values())]
    pages = {path: tab.request.get(path).text() for path in paths}
    command(tab, "queue/cancel-consumer", worker, queue="shell")
    return Subject(worker, started, pages)


@pytest.fixture(scope="module")
def four(stack, run, tab):
    four = {name: subject(stack, run, tab) for name in ("frozen", "departed", "draining", "live")}
    for name, number in (
        ("frozen", signal.SIGSTOP),
        ("departed", signal.SIGKILL),
        ("draining", signal.SIGTERM),
    ):
        four[name].worker.send(number)
    states = ["unresponsive", "offline", "draining", "ready"]
    until(lambda: [rows(tab)[each.worker.name]["state"] for each in four.values()] == states, every=0.1)
    until(lambda: run.get(four["frozen"].jobs["spare"].id).activity == "unreachable")
    yield four
    four["frozen"].worker.send(signal.SIGCONT)


def left_open(tab, subject, path=None):
    path = path or f"/worker/{subject.worker.name}"
    tab.route(f"**{path}", lambda route: route.fulfill(body=subject.pages[path], content_type="text/html"))
    tab.goto(path)
    tab.unroute(f"**{path}")


def watch(tab):
    tab.evaluate("delete document.hidden")


def show(tab, pane):
    for link in tab.locator(f"#worker-tab-{pane}:not(.active)").all():
        link.click()


def resize(tab, button, slots):
    show(tab, "pool")
    tab.get_by_label("Slots to add or remove").fill(str(slots))
    return toast(tab, tab.get_by_role("button", name=button))


def leave(tab, queue):
    show(tab, "queues")
    button = tab.locator(f'[id="worker-cancel-consumer-reprieve.{queue}"]')
    expect(button).to_be_in_viewport()
    return toast(tab, button)


def join(tab, queue):
    show(tab, "queues")
    tab.get_by_label("New consumer").fill(queue)
    return toast(tab, tab.get_by_role("button", name="Add", exact=True))


def act(tab, button):
    tab.get_by_role("button", name="Actions").click()
    return toast(tab, tab.get_by_role("button", name=button))


def terminate(stack, tab, subject, name):
    """What Flower says, and the job's process."""
    job = subject.jobs[name]
    [pid] = pids_in(stack.folder / f"{subject.worker.pid}{name}")
    left_open(tab, subject, f"/task/{job.id}")
    said = toast(tab, tab.get_by_role("button", name="Terminate"))
    assert job.id in tab.questions.pop()
    return said, pid


def slots_shown(tab):
    return tab.locator("tr", has_text="Max concurrency").locator("td").last.text_content()


def photograph(tab, path):
    tab.screenshot(path=path.with_suffix(".png"))
    assert tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]


def test_the_list_shows_each_workers_state_and_calls(four, tab, run, screen, tmp_path):
    tab.goto("/")
    for each, label in zip(four.values(), ("Unresponsive", "Offline", "Draining", "Online"), strict=True):
        calls = sum(not run.get(job.id).done for job in each.jobs.values())
        cells = tab.locator("#workers-table tr", has_text=each.worker.name).locator("td")
        expect(cells.nth(1)).to_have_text(label)
        expect(cells.nth(2)).to_have_text(str(calls))
    photograph(tab, tmp_path / "list")
    expect(tab.locator("#workers-table tbody tr").last).to_contain_text("Offline")
    expect(cells.nth(1)).to_be_in_viewport(ratio=1)
    tab.get_by_role("searchbox").fill("draining")
    expect(tab.locator("#workers-table tbody tr")).to_contain_text([four["draining"].worker.name])
    expect(tab.locator("#workers-table tbody tr")).to_have_count(1)


def test_a_live_worker_obeys_and_its_page_shows_it(stack, four, tab, run, screen, tmp_path):
    live = four["live"]
    tab.goto(f"/worker/{live.worker.name}")
    assert "cannot grow past 1,000 slots" in resize(tab, "Grow", 100000)
    assert (resize(tab, "Grow", 3), slots_shown(tab)) == ("This worker has 5 slots", "5")
    until(lambda: noted(stack, live.worker)["slots"] == 5)
    command(tab, "pool/shrink", live.worker, n=1)
    assert (act(tab, "Refresh"), slots_shown(tab)) == ("Refreshed", "4")
    assert (resize(tab, "Shrink", 2), slots_shown(tab)) == ("This worker has 2 slots", "2")

    watch(tab)
    assert "takes no more default calls" in leave(tab, "default")
    expect(tab.locator("#worker-queues tr:visible")).to_have_count(1)
    expect(tab.locator("#worker-state")).to_contain_text("Paused")
    photograph(tab, tmp_path / "paused")
    assert rows(tab)[live.worker.name]["label"] == "Paused"
    call = run.call("add", {"a": 1, "b": 2}, soft=0.2)
    assert call.status == "queued" and "no worker serves the default category" in str(call)
    assert "takes default calls" in join(tab, "default")
    expect(tab.locator("#worker-queues tr:visible")).to_have_count(2)
    assert run.wait(call.id, 30).value == 3
    expect(tab.locator("#worker-state")).to_contain_text("Online")

    said, pid = terminate(stack, tab, live, screen)
    assert said == f"Cancelled call {live.jobs[screen].id}" and not alive(pid)
    expect(tab.locator("main")).to_contain_text("REVOKED")


def test_a_draining_worker_says_so_and_its_jobs_can_be_stopped(stack, four, tab, run, screen, tmp_path):
    draining = four["draining"]
    left_open(tab, draining)
    assert "is draining" in leave(tab, "default") and "is draining" in join(tab, "default")
    assert act(tab, "Refresh") == "Refreshed"
    expect(tab.locator("#worker-state")).to_contain_text("Draining")
    assert (resize(tab, "Grow", 1), slots_shown(tab)) == ("This worker has 3 slots", "3")
    assert (resize(tab, "Shrink", 1), slots_shown(tab)) == ("This worker has 2 slots", "2")
    assert act(tab, "Shut Down") == "This worker is already draining"
    photograph(tab, tmp_path / "draining")
    said, pid = terminate(stack, tab, draining, screen)
    assert said.startswith("Cancelled") and not alive(pid)
    assert run.get(draining.jobs["spare"].id).status == "running"


@pytest.mark.parametrize(
    ("name", "label", "why"),
    [("frozen", "Unresponsive", "it is frozen"), ("departed", "Offline", "has exited")],
)
def test_an_absent_worker_is_sent_nothing(stack, four, tab, run, screen, tmp_path, name, label, why):
    absent = four[name]
    left_open(tab, absent)
    with stack.redis.pubsub(ignore_subscribe_messages=True) as commands:
        commands.psubscribe("*pidbox")
        commands.get_message(timeout=30)
        answers = [
            resize(tab, "Grow", 1),
            resize(tab, "Shrink", 1),
            leave(tab, "default"),
            join(tab, "shell"),
        ]
        for said in (*answers, act(tab, "Shut Down")):
            assert said.startswith("Nothing was sent") and why in said
        assert not commands.get_message()
    assert "not answering" in act(tab, "Refresh")
    expect(tab.locator("#worker-state")).to_contain_text(label)
    expect(tab.locator("main button, main table")).to_have_count(0)
    photograph(tab, tmp_path / name)
    first, pid = terminate(stack, tab, absent, screen)
    assert run.wait(absent.jobs[screen].id, 30).status == "lost" and alive(pid) == (name == "frozen")
    for said in (first, tab.request.post(f"/api/task/revoke/{absent.jobs[screen].id}").text()):
        assert ("may run until that worker is back" if alive(pid) else "had ended (lost)") in said


def test_jobs_and_the_command_also_say_that_a_frozen_workers_call_may_run_on(stack, four, tab):
    tab.goto("/jobs")
    button = tab.locator(f"#call-{four['frozen'].jobs['listed'].id}").get_by_role("button", name="Cancel")
    assert "may run until that worker is back" in toast(tab, button)
    job = four["frozen"].jobs["spare"]
    done = stack.command("cancel", job.id, "--run", job.run)
    assert "may run until that worker is back" in done.stdout and done.returncode == 1


def test_the_api_gives_no_old_figures_of_an_absent_worker(four, tab):
    for query in ("", "?refresh=1"):
        listed = tab.request.get(f"/api/workers{query}").json()
        assert [name for name in four if four[name].worker.name in listed] == ["draining", "live"]
    assert tab.request.get(f"/api/workers?workername={four['frozen'].worker.name}").status == 503


def test_shut_down_asks_first_and_the_page_follows_the_worker_out(stack, four, tab, run, screen):
    leaving = subject(stack, run, tab, jobs=["only"])
    tab.goto(f"/worker/{leaving.worker.name}")
    tab.evaluate("window.asking = confirm; window.confirm = () => false; 0")
    tab.get_by_role("button", name="Actions").click()
    tab.get_by_role("button", name="Shut Down").click()
    tab.evaluate("window.confirm = asking; 0")
    assert act(tab, "Shut Down") == "This worker is draining, and exits when its calls have ended"
    assert leaving.worker.name in tab.questions.pop()
    watch(tab)
    expect(tab.locator("#worker-state")).to_contain_text("Draining")
    assert run.cancel(leaving.jobs["only"].id).status == "cancelled" and leaving.worker.process.wait(30) == 0
    expect(tab.locator("#worker-state")).to_contain_text("Offline")


def test_a_worker_that_has_only_just_frozen_may_still_obey(stack, four, tab, run):
    frozen = subject(stack, run, tab, jobs=["only"], lease=600)
    frozen.worker.send(signal.SIGSTOP)
    try:
        said, pid = terminate(stack, tab, frozen, "only")
        assert "has not confirmed it" in said and "may run until it is back" in said and alive(pid)
        left_open(tab, frozen)
        assert "may still obey" in resize(tab, "Grow", 1)
        assert "not answering" in act(tab, "Refresh")
        expect(tab.locator("#worker-state")).to_contain_text("Not answering")
        frozen.worker.send(signal.SIGCONT)
        watch(tab)
        assert slots_shown(tab) == "3"
        until(lambda: not alive(pid))
    finally:
        frozen.worker.stop()


def test_controls_that_cannot_work_are_not_shown_and_are_refused(four, tab):
    name = four["live"].worker.name
    tab.goto(f"/worker/{name}")
    tab.get_by_role("button", name="Actions").click()
    offered = set(map(str.strip, tab.locator("main button:visible").all_inner_texts()))
    assert offered == {"Actions", "Shut Down", "Refresh", "Grow", "Shrink"}
    expect(tab.get_by_role("tab", name="Limits")).to_have_count(0)
    for route, words in {
        f"task/timeout/reprieve.call?workername={name}&soft=1": "set soft or hard",
        f"task/rate-limit/reprieve.call?workername={name}&ratelimit=1": "set rate",
        f"worker/pool/restart/{name}": "no pool of processes",
        f"worker/pool/autoscale/{name}?min=1&max=2": "does not scale itself",
        f"worker/pool/grow/{name}?n=-5": "must be 1 or more, not -5",
        f"worker/pool/shrink/{name}?n=2": "cannot take 2 of 2 slots",
        f"worker/queue/cancel-consumer/{name}?queue=reprieve.worker.{name}": "always reads its own queue",
        f"worker/queue/add-consumer/{name}?queue=git": "serves only reprieve.shell, ",
        "task/send-task/reprieve.call": "would never run",
    }.items():
        answer = tab.request.post(f"/api/{route}")
        assert answer.status == 403 and words in answer.text()
    assert "give a whole number" in tab.request.post(f"/api/worker/pool/grow/{name}?n=").text()
    assert "there is no call" in tab.request.post("/api/task/revoke/any").json()["message"]
    unknown = tab.request.get("/worker/<b>any")
    assert unknown.status == 404 and "&lt;b&gt;any" in unknown.text() and "<b>" not in unknown.text()


def test_another_applications_worker_is_listed_as_celery_sees_it(stack, tab):
    with (
        Celery(broker=stack.url, set_as_current=False) as app,
        app.events.default_dispatcher("their@host") as events,
    ):
        events.send("worker-heartbeat", freq=600, active=2, sw_ident="py-celery")
        theirs = until(lambda: rows(tab).get("their@host"))
        assert (theirs["label"], theirs["active"]) == ("Online", 2)
        events.send("worker-offline")
        until(lambda: rows(tab)["their@host"]["label"] == "Offline")

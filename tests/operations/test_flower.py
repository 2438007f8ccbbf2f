import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import Cluster, alive, free_port, until
from tests.support.gates import gated, pids_in, running, sh

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("flower"), flower={"password": "petals"}) as stack:
        stack.flower_port = free_port()
        stack.worker("shell", "default", "file")
        stack.service("flower", "--port", stack.flower_port).until_logged("http://")
        until(lambda: stack.redis.pubsub_numpat() == 2)  # Control commands, and Flower's events.
        yield stack


@pytest.fixture(scope="module")
def page(stack):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        login = {"username": "reprieve", "password": "petals", "send": "always"}
        yield browser.new_page(base_url=f"http://127.0.0.1:{stack.flower_port}", http_credentials=login)
        browser.close()


@pytest.fixture
def run(stack, tmp_path):
    with stack.client().start_run(tmp_path) as run:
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
    assert facts[2]["exception"] == "timed_out: tool:shell"
    page.goto("/tasks")
    for outcome, state in endings:
        expect(page.locator("tr", has_text=outcome.id)).to_contain_text(state)
    seen = page.content() + str(facts) + page.request.get("/api/workers?refresh=1").text()
    assert "SECRET" not in seen and "'918273" not in seen and " 918273" not in seen


def test_a_promoted_job_is_retagged_can_be_found_and_terminated(stack, page, run, tmp_path):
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
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("#task-terminate").click()
    assert run.wait(job.id, 30).status == "cancelled" and not alive(pid)
    shown(page, job, "REVOKED")
    assert stack.password not in page.request.get("/api/workers?refresh=1").text()


def test_a_job_that_ends_well_shows_so(page, run, tmp_path):
    job = running(run, run.call("shell", gated(), soft=0.1))
    (tmp_path / "gate").touch()
    assert shown(page, job, "SUCCESS")["name"] == "shell [job]"


def test_queue_lengths_show_even_with_no_worker(stack, page, run):
    for _ in range(3):
        run.call("git_status", background=True)
    page.goto("/broker")
    expect(page.locator("tr", has_text="reprieve.git").locator("td").nth(1)).to_have_text("3")
    assert stack.password not in page.content()

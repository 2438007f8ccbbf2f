"""The log-triage example, and then the report on it."""

import json
import tomllib

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

from examples import log_triage
from reprieve import Budget, Expired
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import Cluster
from tests.support.flower import CHROMIUM, needs_chromium
from tests.support.gates import gated

ODD = '<script>alert(1)</script>[red]"\x1b[2J\nraise SystemExit'


def report(stack, *flags):
    done = stack.command("report", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in flags else done.stdout


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("report")) as stack:
        stack.worker()
        yield stack


@pytest.fixture(scope="module")
def played(stack, tmp_path_factory):
    client = stack.client()
    with client.start_run(stack.folder, agent=ODD) as run, run.step():
        # This also starts a runner, so that the example's few seconds do not go on that.
        run.wait(run.call("nap", {"seconds": 0, "name": ODD}).id)
        run.wait(run.call("read_file", {"path": "absent"}).id)
    return {
        name: log_triage.play(client, name, tmp_path_factory.mktemp(name)) for name in log_triage.SCENARIOS
    }


@pytest.fixture(scope="module")
def triage(stack, played):
    return report(stack, "--agent", "triage", "--json")


@pytest.mark.parametrize("scenario", ["hung", "thrash", "large"])
def test_the_example_lands_early_with_a_partial_result(played, scenario):
    result = played[scenario]
    assert result.landing.partial and result.landing.seconds_left > 0
    assert result.answer == "Partial. Errors seen: payments: pool exhausted."


def test_three_ways_to_run_out_get_three_diagnoses(played, triage):
    assert played["healthy"].landing is None
    assert {row["run"]: row["diagnosis"] for row in triage["diagnoses"]} == {
        played["hung"].run: "hanging call",
        played["thrash"].run: "thrashing step",
        played["large"].run: "long run",
    }
    assert len({row["remedy"] for row in triage["diagnoses"]}) == 3
    assert [(row["key"], row["hangs"]) for row in triage["latency"] if row["hangs"]] == [("cat", 1)]
    assert [(row["process"], row["kind"]) for row in triage["hangs"]] == [("cat", "pipe")]
    assert triage["runs"] == 4
    assert sum(row["fired"] for row in triage["clocks"] if row["clock"].startswith("run_")) == 3


def test_each_remedy_changes_its_ending(cluster, triage, tmp_path_factory, monkeypatch):
    def play(scenario):
        return log_triage.play(client, scenario, tmp_path_factory.mktemp(scenario))

    advised = cluster()
    (advised.folder / "reprieve.toml").write_text(triage["suggestions"]["toml"])
    monkeypatch.setattr(log_triage, "BUDGET", eval(triage["suggestions"]["budgets"][0]["python"]))
    advised.worker("file", "shell")
    client = advised.client()
    for scenario in ("healthy", "large"):
        assert play(scenario).answer.endswith("They began with the last deploy.")
    assert play("hung").answer.endswith("The list of deploys could not be read.")

    [remedy] = (row["remedy"] for row in triage["diagnoses"] if row["diagnosis"] == "thrashing step")
    assert remedy.startswith("No setting cures this: fix the prompt") and play("thrash").landing
    monkeypatch.setattr(log_triage, "PROMPT", f"{log_triage.PROMPT} Do not retry a failed call.")
    assert play("thrash").landing is None


@pytest.mark.parametrize("flags", [[], ["--json"], ["--html", "typo.html"]], ids=str)
def test_a_mistyped_agent_is_no_all_clear(stack, played, flags):
    said = [str(report(stack, "--agent", "triag", *flags))]
    said += [(stack.folder / "typo.html").read_text()] if "--html" in flags else []
    for text in said:
        assert "No run of triag is on record (did you mean triage?)." in text and "No run ran" not in text


def test_what_the_terminal_suggests_can_be_pasted(stack, triage):
    text = report(stack)
    assert "Hanging call: 1 run" in text and "\x1b" not in text and "[red]" in text
    limits, budgets = (block.split("\n", 2)[2] for block in text.split("\n\n")[-2:])
    assert Settings(**tomllib.loads(limits)).tools["shell"].idle >= 4
    assert {type(eval(line)) for line in budgets.splitlines() if line[0] != "#"} == {Budget}
    assert triage["suggestions"]["budgets"][0]["budget"]["wall"] >= log_triage.BUDGET.wall


def test_the_page_stands_alone_and_keeps_names_as_text(stack, played):
    report(stack, "--html", "all.html")
    page = BeautifulSoup((stack.folder / "all.html").read_text(), "lxml")
    assert not page.select("script, link, [src], [href]") and "url(" not in page.style.text
    assert sum("<script>alert(1)" in cell.text for cell in page.select("td")) == 2
    drawn = {
        heading.text.split()[3].rstrip(",") for heading in page.select("h2") if "Timeline" in heading.text
    }
    assert drawn == {played[name].run for name in ("hung", "thrash", "large")}


@needs_chromium
def test_a_browser_draws_the_hang_across_the_timeline(stack, played):
    report(stack, "--html", "one.html", "--run", played["hung"].run)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto((stack.folder / "one.html").as_uri())
        hang = page.locator('.bad[title*="hung"]')
        bar, lane = hang.bounding_box(), hang.locator("..").bounding_box()
        assert lane["width"] / 4 < bar["width"] < lane["width"] and bar["height"] > 0
        report(stack, "--html", "one.html")
        page.reload()
        page.set_viewport_size({"width": 390, "height": 700})
        edges = "[...document.querySelectorAll('body *')].map(each => each.getBoundingClientRect().right)"
        assert max(page.evaluate(edges)) <= 390 == page.evaluate("document.documentElement.scrollWidth")


def test_a_firing_counts_once_and_each_job_has_a_fate(stack, tmp_path):
    with stack.client().start_run(tmp_path, budget=Budget(steps=1, calls_per_step=1), agent="jobs") as run:
        with run.step():
            assert [run.call("noop", soft=60).status for _ in range(3)] == ["succeeded", "refused", "refused"]
        kept, _, _ = (run.call("shell", gated(name), soft=0.05) for name in ("kept", "twice", "twice"))
        run.cancel(run.call("shell", gated("unwanted"), soft=0.05).id)
        (tmp_path / "kept").touch()
        run.wait(kept.id)
        with pytest.raises(Expired), run.step():
            pass
    found = report(stack, "--agent", "jobs", "--json")
    assert {row.pop("clock"): list(row.values()) for row in found["clocks"]} == {
        "step_call_cap": [1, 0, 0, 2],
        "run_step_cap": [1, 0, 0, 0],
        "tool:shell": [0, 0, 4, 0],
    }
    assert found["jobs"]["tools"] == [
        {"tool": "shell", "collected": 1, "rerun": 1, "abandoned": 1, "cancelled": 1}
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "yesterday"], "--since: 'yesterday' is not"),
        (["--since", "1h", "--until", "2h"], "must be earlier"),
        (["--html", "no/such/page.html"], "cannot be written"),
        (["--html", "page.html", "--run", "nope"], "no run nope"),
    ],
)
def test_bad_usage(stack, flags, message):
    done = stack.command("report", *flags)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1


def test_the_record_is_bounded_and_says_when_it_is_full(cluster):
    stack = cluster(history=50)
    assert report(stack).startswith("No run is on record. Run an agent, or try `reprieve call")
    with stack.client().start_run(budget=Budget(tokens=1)) as run:
        for _ in range(400):
            run.call("noop")
    assert max(stack.redis.xlen(key(stream)) for stream in ("history", "events")) <= 150
    found = report(stack, "--json", "--html", "page.html")
    assert 40 < found["calls"] <= 150 and "The record is full" in found["warnings"][-1]

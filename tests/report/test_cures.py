"""Real runs get into trouble, take the report's advice, and run again. See also test_report.py."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from reprieve import Budget, Expired
from tests.support.cluster import Cluster

BUILD = "timeout 2.8 sh -c 'while :; do echo compiling; sleep 0.1; done' || true"
LOOKS = [("list_directory", {})] * 2
READS = [("read_file", {"path": name}) for name in "abc"]
# Each agent's steps, and its budget.
AGENTS = {
    "crowd": ([[("shell", {"command": f"sleep 0.2 # {n}"}) for n in range(3)]], Budget(step=2.5)),
    "unserved": ([[("glob", {"pattern": "*"})]], None),
    "rationed": ([[look] for look in LOOKS], None),
    "reader": ([READS], Budget(calls_per_step=2)),
    "thorough": ([[read] for read in READS], Budget(steps=2)),
    "mistaken": ([[("read_fiel", args)] for _, args in READS], Budget(steps=2)),
    "builder": ([[("shell", {"command": BUILD})]], None),
}
KINDS = {
    "crowd": "starved of workers",
    "unserved": "starved of workers",
    "rationed": "held by a limit",
    "reader": "step cut short",
    "thorough": "long run",
    "mistaken": "calls refused",
    "builder": "call cut short",
}


def play(stack, agents):
    """Each agent's runs, and whether all their calls succeeded. Six of `crowd` run at once."""

    def one(agent):
        (steps, budget), outcomes = agents[agent], []
        with client.start_run(stack.folder, agent=agent, budget=budget) as run, suppress(Expired):
            for calls in steps:
                with run.step(), ThreadPoolExecutor(3) as pool:
                    outcomes += pool.map(lambda call: run.wait(run.call(*call).id).status, calls)
        return run.id, (agent, outcomes == ["succeeded"] * sum(map(len, steps)))

    client = stack.client()
    with ThreadPoolExecutor(12) as pool:
        together = dict(pool.map(one, [*(agents.keys() - {"builder"}), *["crowd"] * 5]))
    return together | dict([one("builder")])


def report(stack):
    return json.loads(stack.command("report", "--json").stdout)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cures")) as stack:
        for name in "abc":
            (stack.folder / name).write_text(name)
        settings = stack.folder / "reprieve.toml"
        settings.write_text(
            'max_queue = 4\n[tools.list_directory]\nrate = "1/h"\n[categories.shell]\nhard_floor = 2\n'
        )
        workers = [stack.worker("file", wait=False), stack.worker("shell", slots=1)]
        workers[0].until_logged("is ready")
        play(stack, AGENTS)
        first = report(stack)
        for worker in workers:
            worker.stop()

        evidence = {row["agent"]: row["evidence"] for row in first["diagnoses"]}
        settings.write_text(f'{first["suggestions"]["toml"]}[tools.list_directory]\nrate = "10/s"\n')
        stack.worker("file", *re.findall(r"in the (\w+) queue", " ".join(evidence.values())), slots=24)
        agents = dict(AGENTS)
        for row in first["suggestions"]["budgets"]:
            agents[row["agent"]] = AGENTS[row["agent"]][0], eval(row["python"])
        [meant] = re.findall(r"did you mean (\w+)", evidence["mistaken"])
        agents["mistaken"] = [[(meant, {"path": "a"})]], AGENTS["mistaken"][1]
        return SimpleNamespace(
            first=first, evidence=evidence, again=play(stack, agents), second=report(stack)
        )


@pytest.mark.parametrize("agent", AGENTS)
def test_the_advice_cures_what_was_diagnosed(story, agent):
    assert {row["diagnosis"] for row in story.first["diagnoses"] if row["agent"] == agent} == {KINDS[agent]}
    runs = {id: succeeded for id, (name, succeeded) in story.again.items() if name == agent}
    assert set(runs.values()) == {True}
    assert not [row for row in story.second["diagnoses"] if row["run"] in runs]


def test_the_evidence_names_what_to_change(story):
    assert (
        "in the shell queue" in story.evidence["crowd"]
        and "in the search queue" in story.evidence["unserved"]
    )
    assert "(rate)" in story.evidence["rationed"]
    assert story.evidence["mistaken"].startswith("2 of 2 calls were refused: there is no tool 'read_fiel'")


def test_the_second_report_leaves_out_what_is_in_force(story):
    assert story.first["suggestions"]["categories"] == {"shell": {"hard_floor": 4}}
    assert not story.second["suggestions"]["categories"]
    assert not {row["agent"] for row in story.second["suggestions"]["budgets"]} & {"reader", "thorough"}

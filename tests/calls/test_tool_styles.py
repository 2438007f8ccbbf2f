import resource
import sys

import pytest

from reprieve_workers.executors.python import runner
from reprieve_workers.processes.keeper import limit_memory
from tests.support.cluster import Cluster

BOX = {"box": {"width": 4}}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("styles"), tool_modules=["tests.support.styled_tools"]) as cluster:
        cluster.worker("default")
        yield cluster.client()


@pytest.mark.parametrize(
    ("name", "args", "value"),
    [
        ("typed", {"n": 1, "options": {"depth": 2}} | BOX, 7),
        ("contexts", {}, True),
        ("kinds", {"a": 1}, [1, 2, [], 3, {}]),
        ("kinds", {"a": 1, "rest": [8, 9], "c": 5} | BOX, [1, 2, [8, 9], 5, {"box": 4}]),
        ("unpacked", {"depth": 1}, {"depth": 1}),
        ("decorated_below", {"n": 2}, 4),
        ("decorated_above", {"n": 2}, 4),
        ("generated", {"n": 2}, [0, 1]),
        ("generated_later", {"n": 2}, [2]),
        ("signed", BOX, "4!"),
        ("Scale", BOX, 4),
        ("method", BOX, -4),
        ("task", {"n": 1}, 2),
        ("decorated_task", {"n": 1}, 3),
        ("pooled", {}, "left"),
        ("forked", {}, 3),
    ],
)
def test_any_usual_function_is_a_tool(run, name, args, value):
    outcome = run.call(name, args, hard=30)
    assert (outcome.error, outcome.value) == (None, value)


def test_a_model_is_offered_only_what_is_its_to_give(client, run):
    tools = {info.name: (info.description, list(info.parameters["properties"])) for info in client.tools()}
    assert tools["signed"] == ("Sign a box.", ["box"])
    assert tools["Scale"] == ("Weigh a box.", ["box"])
    assert tools["task"] == ("Add one.", ["n"])
    assert tools["contexts"] == ("", [])
    assert run.call("kinds", {"a": 1, "other": "no box"}).status == "refused"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"depth": 181}, "nested over 180 deep"),
        ({"depth": 198}, "nested over 180 deep"),
        ({"depth": 500}, "nested over 180 deep"),
        ({"depth": 0, "digits": 5000}, "number out of range"),
    ],
)
def test_a_result_that_could_not_be_read_back_fails_its_call_alone(run, args, cause):
    bad, good = (run.call("nested", each, background=True) for each in (args, {"depth": 180}))
    assert cause in run.wait(bad.id, 30).error
    assert run.wait(good.id, 30).status == "succeeded"
    assert len(run.jobs()) == 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("@tool\ndef f(a: 'Absent'): ...", "tool f: the type of a needs Absent"),
        ("class C: ...\n@tool\ndef f(a: C): ...", "tool f: Unable to generate"),
        ("@tool\ndef f(*args, **kwargs): ...", "tool f: .* functools.wraps"),
        ("@tool(soft='soon')\ndef f(): ...", "@tool on f: soft"),
        ("@tool('name')\ndef f(): ...", r"@tool\(name=...\)"),
        ("class C:\n  @tool\n  def f(self): ...", r"tool f is a method.* tool\(C\(\).f\)"),
    ],
)
def test_what_cannot_be_a_tool_is_named(tmp_path, monkeypatch, source, cause):
    (tmp_path / f"{tmp_path.name}.py").write_text(f"from reprieve import tool\n{source}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises((TypeError, ValueError, ImportError), match=cause):
        runner.load_tools([tmp_path.name])["f"].spec()


def test_memory_is_ignored_where_the_system_rejects_the_limit(monkeypatch):
    tried = []
    monkeypatch.setattr(resource, "setrlimit", lambda *limit: tried.append(sys.platform))
    for platform in ("darwin", "linux"):
        monkeypatch.setattr(sys, "platform", platform)
        limit_memory(2**30, for_good=False)
    assert set(tried) == {"linux"}

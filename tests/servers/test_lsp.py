import sys
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import Cluster, those, until

SLOW = [sys.executable, str(Path(__file__).with_name("slow_language_server.py"))]
TY = str(Path(sys.executable).with_name("ty"))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    servers = {
        "python": {"command": [TY, "server"], "extensions": ["py"]},
        "slow": {"command": SLOW, "extensions": [".slow"], "ready_within": 3},
        "brief": {"command": [TY, "server"], "extensions": ["*.pyi"], "keep_warm": 0.1},
        "hasty": {"command": [TY, "server"], "extensions": ["pyw"], "ready_within": 1},
        "absent": {"command": "no-such-server --stdio", "extensions": ["zig"]},
    }
    with Cluster(
        tmp_path_factory.mktemp("lsp"), lsp=servers, categories={"lsp": {"soft_floor": 60}}
    ) as stack:
        stack.first = stack.worker("lsp")
        yield stack


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my projéct"
    folder.mkdir()
    (folder / "prices.py").write_text(
        'def total(count: int) -> int:\n    """Add it up."""\n    return count\n'
    )
    (folder / "shop.py").write_bytes('\ufefffrom prices import total\r\nprint("🛒🛒", total(2))\r\n'.encode())
    return folder


@pytest.fixture
def ask(stack, project):
    with stack.client().start_run(project) as run:
        yield lambda question, **args: run.call(f"lsp_{question}", args)


def servers_of(stack, project):
    family = psutil.Process(stack.first.pid).children(recursive=True)
    return those(family, lambda each: each.name() == "ty" and each.cwd() == str(project))


def test_a_real_server_answers_each_question_and_stays_warm(stack, project, ask):
    definition = "prices.py:1:5: def total(count: int) -> int\n"
    assert ask("definition", path="shop.py", line=2, symbol="total").output == definition
    [server] = servers_of(stack, project)
    assert ask("definition", path="shop.py", line=2, column=13).output == definition
    assert "Add it up" in ask("hover", path="shop.py", line=2, symbol="total").output
    assert (
        'shop.py:2:13: print("🛒🛒", total(2))'
        in ask("references", path="prices.py", line=1, symbol="total").output
    )
    assert ask("diagnostics", path="shop.py").output == "No problems.\n"
    assert servers_of(stack, project) == [server]


def test_an_edit_to_another_file_is_seen(project, ask):
    assert ask("diagnostics", path="shop.py").output == "No problems.\n"
    (project / "prices.py").write_text("def total(count: str) -> str:\n    return count\n")
    assert ask("diagnostics", path="shop.py").output.startswith("shop.py:2:19: error: ")


def test_stubs_and_new_packages_are_seen(stack, project, ask):
    (project / "prices.pyi").write_text("def total(count: int) -> int: ...\n")
    assert ask("diagnostics", path="shop.py").output == "No problems.\n"
    (project / "prices.pyi").write_text("def total(count: bytes) -> int: ...\n")
    assert "error" in ask("diagnostics", path="shop.py").output
    [server] = servers_of(stack, project)
    (project / "node_modules").mkdir()
    ask("diagnostics", path="shop.py")
    assert not server.is_running()


def test_a_server_that_has_hung_is_replaced(stack, project):
    (project / "a.pyw").write_text("x = 1\n")
    with stack.client().start_run(project) as run:
        until(lambda: run.call("lsp_diagnostics", {"path": "a.pyw"}).status == "succeeded")
        [server] = servers_of(stack, project)
        server.suspend()
        assert run.call("lsp_diagnostics", {"path": "a.pyw"}, hard=1).status == "timed_out"
        until(lambda: not server.is_running())
        until(lambda: run.call("lsp_diagnostics", {"path": "a.pyw"}).status == "succeeded")


def test_a_server_that_is_not_ready_never_says_no_problems(project, ask):
    def once_up(path):
        return until(
            lambda: (outcome := ask("diagnostics", path=path)) and "starting" not in str(outcome) and outcome
        )

    (project / "a.slow").write_text("bad")
    early = once_up("a.slow")
    assert early.status == "failed" and "not ready" in early.error and "Indexing" in early.error
    (project / "indexed").touch()
    until(lambda: ask("diagnostics", path="a.slow").output == "a.slow:1:1: error: a bad word\n")
    for text in ("good", "still good"):
        (project / "a.slow").write_text(text)
        said = until(lambda: ask("diagnostics", path="a.slow").output)
        assert said.startswith("Nothing was reported") and "cannot be sure" in said
    (project / "a.slow").write_text("silent")
    assert "not ready" in ask("diagnostics", path="a.slow").error


def test_a_server_is_restarted_when_it_dies_and_stopped_when_unused(stack, project, ask):
    (project / "stub.pyi").write_text("x: int\n")
    assert ask("diagnostics", path="stub.pyi").status == "succeeded"
    until(lambda: not servers_of(stack, project))
    ask("diagnostics", path="shop.py")
    servers_of(stack, project)[0].kill()
    until(lambda: ask("diagnostics", path="shop.py").status == "succeeded")
    assert len(servers_of(stack, project)) == 1


def test_mistakes_are_named(project, ask):
    for name in ("notes.txt", "main.zig", "../outside.py"):
        (project / name).touch()
    assert "no language server is set for notes.txt" in ask("diagnostics", path="notes.txt").error
    assert "no-such-server could not start" in ask("diagnostics", path="main.zig").error
    assert ask("diagnostics", path="../outside.py").status == "refused"
    assert "'sum' is not on line 2" in ask("hover", path="shop.py", line=2, symbol="sum").error
    assert "no line 9" in ask("hover", path="shop.py", line=9, column=1).error


def test_without_a_server_the_tools_are_listed_as_unavailable(run):
    assert "[lsp.python]" in run.call("lsp_diagnostics", {"path": "a.py"}).error

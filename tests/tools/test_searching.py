import os

import pytest

from reprieve_workers.tools.function_tool import MARK
from reprieve_workers.tools.searching import grep
from tests.support.cluster import until


@pytest.fixture
def project(files):
    files(
        {
            ".git/config": "needle",
            ".gitignore": "vendor/\n*.gen.py\n",
            ".hidden.py": "",
            "a.py": "hay\nneedle\nNeedle needle\n",
            "b.gen.py": "needle\n",
            "src/c.ts": "needle(\n",
            "src/deep/d.py": "hay\n",
            "vendor/e.py": "needle\n",
        }
    )


@pytest.fixture
def run_with_ripgrep(client, tmp_path, files):
    """A run whose `rg` is the given shell script."""

    def start(script):
        files({"bin/rg": f"#!/bin/sh\n{script}\n"})
        (tmp_path / "bin/rg").chmod(0o755)
        return client.start_run(tmp_path, env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})

    return start


@pytest.mark.parametrize(
    ("args", "hits"),
    [
        ({"pattern": "^needle"}, ["a.py:2:needle", "src/c.ts:1:needle("]),
        ({"pattern": "^needle", "include": "**/*.{py,c}"}, ["a.py:2:needle"]),
        ({"pattern": "needle(", "literal": True}, ["src/c.ts:1:needle("]),
        ({"pattern": "^NEEDLE ", "ignore_case": True, "path": "a.py"}, ["a.py:3:Needle needle"]),
        ({"pattern": "hay", "path": "a.py", "context_lines": 1}, ["a.py:1:hay", "a.py-2-needle"]),
        (
            {"pattern": "^needle$", "ignored": True},
            ["a.py:2:needle", "b.gen.py:1:needle", "vendor/e.py:1:needle"],
        ),
        ({"pattern": "absent"}, ["[No matches outside ignored files.]"]),
    ],
)
def test_grep(project, run, args, hits):
    outcome = run.call("grep", args)
    assert (outcome.output.splitlines(), outcome.value) == (hits, {"complete": True})


def test_search_files_counts_matching_lines(project, output):
    assert output("search_files", pattern="needle") == "a.py:2\nsrc/c.ts:1\n"


@pytest.mark.parametrize(
    ("args", "names"),
    [
        ({"pattern": "*.py"}, ".hidden.py a.py src/deep/d.py"),
        ({"pattern": "./*.py"}, ".hidden.py a.py"),
        ({"pattern": "**/*"}, ".gitignore .hidden.py a.py src/c.ts src/deep/d.py"),
        ({"pattern": "src/**/*.{py,ts}"}, "src/c.ts src/deep/d.py"),
        ({"pattern": "*/*.py", "path": "src"}, "src/deep/d.py"),
        ({"pattern": "vendor/*.py"}, "vendor/e.py"),
        ({"pattern": "b.*", "ignored": True}, "b.gen.py"),
    ],
)
def test_glob(project, output, args, names):
    assert output("glob", **args).split() == names.split()


def test_dashes_and_shell_syntax_are_text(files, output):
    files({"-": "--version $(id)\n", "--help/x": "-v\n"})
    assert output("grep", pattern="--version $(id)", literal=True, path="-") == "-:1:--version $(id)\n"
    assert output("grep", pattern="-v", path="--help") == "--help/x:1:-v\n"
    assert output("glob", pattern="-*") == "-\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"pattern": "("}, "unclosed group"),
        ({"pattern": "a\0"}, "NUL character"),
        ({"pattern": "a", "path": "absent"}, "does not exist"),
        ({"pattern": "a", "include": "src/*.py"}, "file names only"),
    ],
)
def test_a_bad_search_is_an_error(error, args, cause):
    assert cause in error("grep", **args)


def test_a_search_is_incomplete_only_past_its_limit(run, files):
    files({"f": "hit\n" * 3})
    assert run.call("grep", {"pattern": "hit", "limit": 3}).value == {"complete": True}
    cut = run.call("grep", {"pattern": "hit", "limit": 2})
    assert cut.value == {"complete": False}
    assert cut.output.startswith("f:1:hit\nf:2:hit\n[Search incomplete")


def test_pages_of_long_hits_miss_none(files, pages):
    files({"f": ("hit" + "x" * 5000 + "\n") * 100})
    hits = "".join(pages("grep", pattern="hit")).splitlines()
    assert [int(hit.split(":")[1]) for hit in hits] == list(range(1, 101))


def test_a_search_stopped_by_its_hard_limit_is_not_empty_handed(run_with_ripgrep):
    with run_with_ripgrep("echo ./f:1:hit; exec sleep 60") as run:
        outcome = run.wait(run.call("grep", {"pattern": "hit"}, hard=1).id, 30)
    assert outcome.status == "timed_out"
    assert outcome.output.startswith("f:1:hit\n[Search incomplete")


def test_a_cancelled_search_never_says_no_matches(run_with_ripgrep, tmp_path):
    with run_with_ripgrep("touch started; exec sleep 60") as run:
        job = run.call("glob", {"pattern": "*"}, background=True)
        until((tmp_path / "started").exists)
        run.cancel(job.id)
        outcome = run.wait(job.id, 30)
    assert outcome.status == "cancelled"
    assert outcome.output.startswith("[Search incomplete")


def test_unreadable_files_make_a_search_incomplete(run_with_ripgrep):
    with run_with_ripgrep("echo ./f:1:hit; echo './g: Permission denied' >&2; exit 2") as run:
        outcome = run.call("grep", {"pattern": "hit"})
    assert outcome.value == {"complete": False}
    assert "g: Permission denied" in outcome.output


def test_without_ripgrep_the_fix_is_given(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "install ripgrep" in getattr(grep, MARK).spec().unavailable


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [(r"a\nb", "one line"), ("(?<=a)b", "simpler pattern"), (r"(a)\1", "simpler"), ("f(", "literal=true")],
)
def test_a_bad_pattern_gets_advice_that_the_tool_can_follow(run, pattern, advice):
    error = run.call("grep", {"pattern": pattern}).error
    assert advice in error and "--" not in error

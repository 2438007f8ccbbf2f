import os
import subprocess

import pytest

from reprieve_workers.tools.authoring.function_tool import MARK
from reprieve_workers.tools.search.searching import grep
from tests.support.cluster import until

HIT = r"""case "$*" in *--files*) exit;; esac; printf './f\000%s\n' 1:1:hit; """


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
        (
            {"pattern": "absent"},
            ["[No matches outside ignored files. Pass ignored=true to include b.gen.py, vendor/.]"],
        ),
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
        ({"pattern": "a", "include": "{a,b}" * 20}, "cannot be used as a pattern"),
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
    with run_with_ripgrep(HIT + "exec sleep 60") as run:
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
    with run_with_ripgrep(HIT + "echo './g: Permission denied' >&2; exit 2") as run:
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


@pytest.mark.parametrize(
    ("content", "pattern", "shown"),
    [
        (b"a\r\nb;\r\n", "b;$", "f:2:b;\n"),
        (b"a\r\n\r\n", "^$", "f:2:\n"),
        (b"a\r\n", r"\s$", "[No matches.]\n"),
        (b"a\nb\r\n", r"\r$", "f:2:b\n"),
        ("\ufeffFuß\r\n".encode("utf-16-le"), "^Fuß$", "f:1:Fuß\n"),
        (b"\0\nneedle\n", "needle", "f: matches, but is not shown: the file has NUL bytes\n"),
        ("Fuß".encode("cp1252"), "Fuß", "legacy encoding"),
        (b"a\n", r"a\|b", "write `a|b`"),
        (
            "é" * 1199 + "needle" + "y" * 900,
            "needle",
            f"f:1:{'é' * 200}needle{'y' * 294} [characters 1,000 to",
        ),
    ],
    ids=range(9),
)
def test_a_hit_is_shown_or_its_absence_explained(files, output, content, pattern, shown):
    files({"f": content})
    assert shown in output("grep", pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.md,*.txt", "a.md b.txt"),
        ("*.md, *.{txt,rst}", "a.md b.txt"),
        ("*.md *.txt", "a.md b.txt"),
        ("app/s/*,lib/*", "app/s/page.tsx lib/x:y,z"),
        ("x:y,z", "lib/x:y,z"),
        ("app/[sku]/*.tsx", "app/[sku]/[item-id].tsx app/s/page.tsx"),
        ("**/[item-id].{ts,tsx}", "app/[sku]/[item-id].tsx"),
        ("café*", "cafe\u0301.c"),
    ],
)
def test_glob_and_include_read_a_pattern_as_it_was_meant(files, output, pattern, names):
    every = ["a.md", "b.txt", "app/[sku]/[item-id].tsx", "app/s/page.tsx", "lib/x:y,z", "cafe\u0301.c"]
    files(dict.fromkeys(every, "hit"))
    assert output("glob", pattern=pattern).split() == names.split()
    assert output("search_files", pattern="hit", include=pattern).split() == [f"{n}:1" for n in names.split()]


def test_an_empty_answer_says_what_came_close(files, output):
    files({"tests/A.JPG": "hit"})
    assert "none fits `include`" in output("grep", pattern="hit", include="py")
    assert "directories match: tests" in output("glob", pattern="**/tests")
    assert "differ in case: tests/A.JPG" in output("glob", pattern="*.jpg")


def test_links_are_searched_or_named(tmp_path, files, output):
    files({"real/a.md": "hit"})
    (tmp_path / "links").mkdir()
    (tmp_path / "links/b.md").symlink_to("../real/a.md")
    (tmp_path / "links/folder").symlink_to("../real")
    assert output("glob", pattern="*.md") == "links/b.md\nreal/a.md\n"
    assert output("grep", pattern="hit", path="links") == (
        "links/b.md:1:hit\n[Links to directories are searched only when given as `path`: links/folder.]\n"
    )


def test_ignore_files_count_without_a_repository_but_not_from_above_the_workspace(client, tmp_path, files):
    files({"work/.gitignore": "/src/out\n", "work/src/out": "", "work/src/in": ""})
    with client.start_run(tmp_path / "work") as run:
        assert run.call("glob", {"pattern": "src/*"}).output == "src/in\n"
        files({".gitignore": "*\n"})
        assert run.call("glob", {"pattern": "*"}).output == ".gitignore\nsrc/in\n"
        assert run.call("glob", {"pattern": "src/*"}).output == "src/in\n"


def test_an_ignored_folder_that_is_asked_for_keeps_its_own_rules(project, files, output):
    files({"vendor/lib/.gitignore": "*.o\n", "vendor/lib/a.o": "", "vendor/lib/a.c": ""})
    assert output("glob", pattern="a.*", path="vendor/lib") == "vendor/lib/a.c\n"


def test_a_committed_file_is_not_ignored(tmp_path, files, output):
    files({".gitignore": "dist/\n", "dist/kept": "hit", "dist/built": "hit"})
    subprocess.run("git init -q && git add -f dist/kept", shell=True, cwd=tmp_path, check=True)
    assert output("grep", pattern="hit") == "dist/kept:1:hit\n"


def test_more_files_than_fit_one_command(files, output):
    names = [f"{number:0200}" for number in range(400)]
    files(dict.fromkeys(names, "hay") | dict.fromkeys(names[::100], "hit"))
    assert output("search_files", pattern="hit").split() == [f"{name}:1" for name in names[::100]]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("!*.txt", "!x.py a.py src/c.py src/tests/d.py"),
        ("!*.txt !*x.py", "a.py src/c.py src/tests/d.py"),
        ("!*.{txt,md},!tests", "!x.py a.py src/c.py"),
        ("*.py,!src/", "!x.py a.py"),
        ("!src/tests/**, src/**", "src/c.py src/e.txt"),
        ("*.py !./?.py", "!x.py src/c.py src/tests/d.py"),
        ("src/!(*.txt|*.md)", "src/c.py"),
        (r"\!x.py", "!x.py"),
    ],
)
def test_a_pattern_can_exclude(files, output, pattern, names):
    files(dict.fromkeys(["!x.py", "a.py", "b.txt", "src/c.py", "src/e.txt", "src/tests/d.py"], "hit"))
    assert output("glob", pattern=pattern).split() == names.split()
    assert output("search_files", pattern="hit", include=pattern).split() == [f"{n}:1" for n in names.split()]


def test_an_exclusion_may_start_from_the_path_or_the_workspace(files, output):
    files(dict.fromkeys(["src/a/x", "src/b/x"], "hit"))
    for pattern in ("!a/x", "!src/a/x"):
        assert output("glob", pattern=pattern, path="src") == "src/b/x\n"
        assert output("grep", pattern="hit", include=pattern, path="src") == "src/b/x:1:hit\n"


def test_cutting_a_long_line_does_not_halve_a_secret(shared, files, output):
    files({"f": "".join(f"hit{'.' * gap}{shared.password}{'.' * 600}\n" for gap in (480, 485))})
    shown = output("grep", pattern="hit")
    assert shown.count("hit.") == 2 and shared.password[:10] not in shown

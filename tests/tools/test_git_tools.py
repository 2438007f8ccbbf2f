import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import until
from tests.support.gates import sh
from tests.tools.histories import ISOLATED

CONFIG = """
[core]
pager = sleep 600
editor = sleep 600
[diff]
external = false
"""
PRE_COMMIT = f"{sys.executable} -m pre_commit"
SLOW_HOOK = """
repos:
- repo: local
  hooks:
  - {id: slow, name: slow, language: system, entry: "sh -c 'touch .git/checking; sleep 600'"}
"""


@pytest.fixture
def git(tmp_path, files):
    def git(*arguments):
        return subprocess.check_output(
            ["git", *arguments], cwd=tmp_path, env=os.environ | ISOLATED, text=True
        )

    git("init", "--quiet", "--initial-branch=main")
    with (tmp_path / ".git/config").open("a") as config:
        config.write(CONFIG)
    files({"top": "one\n", "sub/inner": "one\n"})
    git("add", ".")
    git("commit", "--message=First")
    return git


@pytest.fixture
def run(client, tmp_path, git):
    with client.start_run(tmp_path, env=ISOLATED) as run:
        yield run


@pytest.fixture
def hook(tmp_path, files):
    def install(script, name="pre-commit"):
        files({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
        (tmp_path / ".git/hooks" / name).chmod(0o755)

    return install


def test_from_a_change_to_a_commit(files, output):
    assert output("git_diff") == "[No differences.]\n"
    files({"top": "two\n", "née": ""})
    assert output("git_status") == "## main\n M top\n?? née\n"
    assert "-one\n+two\n" in output("git_diff")
    output("git_add", paths=["top"])
    assert "+two" in output("git_diff", staged=True)
    output("git_commit", message="Second")
    assert [line.split(" ", 2)[2] for line in output("git_log").splitlines()] == ["Adä: Second", "Adä: First"]
    assert "Second" not in output("git_log", paths=["sub"])
    assert "+two" in output("git_show")
    assert "top | 2 +-" in output("git_diff", revision="HEAD~..HEAD", stat=True)
    assert output("git_show", revision="HEAD~:top") == "one\n"


def test_names_and_messages_stay_text(files, output, git):
    files({"--all": "", "*": "", "other": ""})
    output("git_add", paths=["--all", "*"])
    message = "--amend $(id)\n\n# kept"
    output("git_commit", message=message)
    assert git("log", "-1", "--format=%B").strip() == message
    assert git("status", "--short") == "?? other\n"


def test_links_and_deletions_can_be_staged(tmp_path, output, git):
    (tmp_path / "link").symlink_to("../elsewhere")
    (tmp_path / "top").unlink()
    output("git_add", paths=["link", "top"])
    assert git("status", "--short") == "A  link\nD  top\n"


@pytest.mark.parametrize("tool", ["git_diff", "git_log", "git_show"])
def test_bad_revisions(tmp_path, error, tool):
    assert "not a revision" in error(tool, revision="--output=written")
    assert not (tmp_path / "written").exists()
    assert "absent" in error(tool, revision="absent")


def test_a_long_diff_is_paged(files, pages, git):
    files({"top": "".join(f"line {number}\n" for number in range(4000))})
    assert "".join(pages("git_diff")) == git("diff", "--no-ext-diff")


def test_reading_never_writes_the_index(tmp_path, output):
    os.utime(tmp_path / "top", (1, 1))
    before = (tmp_path / ".git/index").read_bytes()
    assert output("git_status") == "## main\n"
    assert output("git_diff") == output("git_diff", stat=True) == "[No differences.]\n"
    assert (tmp_path / ".git/index").read_bytes() == before


def test_status_during_commits(run, files, git):
    def commit(name):
        files({name: name})
        return [
            run.call("git_add", {"paths": [name]}),
            run.call("git_status", {}),
            run.call("git_commit", {"message": name, "paths": [name]}),
            run.call("git_diff", {}),
        ]

    with ThreadPoolExecutor(4) as threads:
        outcomes = [outcome for batch in threads.map(commit, "abcdefgh") for outcome in batch]
    assert [outcome for outcome in outcomes if outcome.status != "succeeded"] == []
    assert git("rev-list", "--count", "HEAD") == "9\n"


def test_a_failing_hook_is_shown(run, files, hook):
    hook("echo lint failed; exit 1")
    files({"top": "two\n"})
    outcome = run.call("git_commit", {"message": "m", "paths": ["top"]})
    assert (outcome.status, outcome.exit_code, outcome.output) == ("failed", 1, "lint failed\n")


def test_a_cancelled_commit_leaves_no_lock(run, tmp_path, files, hook):
    hook("echo checking; exec sleep 60")
    files({"top": "two\n"})
    job = run.call("git_commit", {"message": "m", "paths": ["top"]}, background=True)
    until(lambda: "checking" in run.output(job.id).text)
    run.cancel(job.id)
    assert run.wait(job.id, 30).status == "cancelled"
    assert list(tmp_path.glob(".git/*.lock")) == []


def test_a_hook_can_use_patterns(run, files, hook, output):
    hook("git diff --cached --name-only -- '*.py' | grep . && exit 1; exit 0")
    files({"bad.py": ""})
    output("git_add", paths=["bad.py"])
    outcome = run.call("git_commit", {"message": "m"})
    assert (outcome.status, outcome.output) == ("failed", "bad.py\n")


@pytest.mark.parametrize(
    ("name", "tool", "args", "plain"),
    [
        ("pre-commit", "git_commit", {"message": "m", "paths": ["top"]}, ["commit", "-mm", "top"]),
        ("post-index-change", "git_add", {"paths": ["top"]}, ["add", "top"]),
    ],
)
def test_a_hook_gets_only_what_git_gives_it(tmp_path, files, hook, output, git, name, tool, args, plain):
    hook("(env | grep -o '^GIT_[^=]*' | sort; git config --list) >.git/seen", name)
    files({"top": "two\n"})
    git(*plain)
    usual = (tmp_path / ".git/seen").read_text()
    (tmp_path / ".git/seen").unlink()
    files({"top": "three\n"})
    output(tool, **args)
    assert (tmp_path / ".git/seen").read_text() == usual


def test_the_users_own_literal_pathspecs_are_respected(client, tmp_path, files, git):
    files({"top": "two\n"})
    with client.start_run(tmp_path, env=ISOLATED | {"GIT_LITERAL_PATHSPECS": "1"}) as run:
        assert "+two" in run.call("git_diff", {"paths": ["top"]}).output


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (None, "cancel"),
        (None, "hard limit"),
        (None, "landing"),
        ("git commit -m m; touch went-on", "cancel"),
        ("git commit -m m; touch went-on", "landing"),
        (f"{PRE_COMMIT} run", "cancel"),
    ],
)
def test_stopping_pre_commit_restores_unstaged_edits(client, tmp_path, files, git, command, ending):
    env = ISOLATED | {"PRE_COMMIT_HOME": str(tmp_path / ".git/pre-commit")}
    subprocess.run([*PRE_COMMIT.split(), "install"], cwd=tmp_path, env=os.environ | env, check=True)
    files({".pre-commit-config.yaml": SLOW_HOOK})
    git("add", ".")
    files({"top": "unstaged\n"})
    call = ("shell", {"command": command}) if command else ("git_commit", {"message": "m"})
    with client.start_run(tmp_path, env=env) as run:
        job = run.call(*call, background=True, hard=5 if ending == "hard limit" else None)
        until((tmp_path / ".git/checking").exists)
        assert (tmp_path / "top").read_text() == "one\n"
        if ending == "cancel":
            run.cancel(job.id)
        elif ending == "landing":
            run.land()
        assert run.wait(job.id, 30).status == ("timed_out" if ending == "hard limit" else "cancelled")
    until(lambda: (tmp_path / "top").read_text() == "unstaged\n", 5)
    assert not (tmp_path / "went-on").exists()


def test_a_hurried_stop_leaves_a_hook_time_to_clean_up(run, tmp_path, hook):
    hook("trap 'sleep 0.6; touch cleaned; exit 1' INT; touch checking; while :; do sleep 0.05; done")
    sh(run, "git commit --allow-empty -m m", background=True)
    until((tmp_path / "checking").exists)
    run.land()
    until((tmp_path / "cleaned").exists, 5)


def test_a_workspace_inside_a_repository_sees_only_its_part(client, tmp_path, files, git):
    files({"top": "two\n", "sub/inner": "two\n"})
    git("add", ".")
    with client.start_run(tmp_path / "sub", env=ISOLATED) as run:
        for tool, args in [("git_status", {}), ("git_diff", {"staged": True}), ("git_show", {})]:
            shown = run.call(tool, args).output
            assert "inner" in shown
            assert "top" not in shown
        assert run.call("git_show", {"revision": "HEAD:inner"}).output == "one\n"
        assert run.call("git_commit", {"message": "m"}).status == "refused"
        assert run.call("git_commit", {"message": "m", "paths": ["."]}).status == "succeeded"
    assert git("status", "--short") == "M  top\n"


@pytest.mark.parametrize("tool", ["git_status", "git_diff", "git_log"])
def test_outside_a_repository(client, tmp_path_factory, tool):
    folder = tmp_path_factory.mktemp("plain")
    with client.start_run(folder, env=ISOLATED | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}) as run:
        outcome = run.call(tool, {})
    assert outcome.status == "failed"
    assert "not a git repository" in outcome.error.lower()
    assert "usage" not in outcome.error

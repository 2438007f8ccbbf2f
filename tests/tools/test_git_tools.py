import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import until

ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
CONFIG = """
[user]
name = Ada
email = ada@example.test
[core]
pager = sleep 600
editor = sleep 600
[diff]
external = false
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
    def install(script):
        files({".git/hooks/pre-commit": f"#!/bin/sh\n{script}\n"})
        (tmp_path / ".git/hooks/pre-commit").chmod(0o755)

    return install


def test_from_a_change_to_a_commit(files, output):
    assert output("git_diff") == "[No differences.]\n"
    files({"top": "two\n", "née": ""})
    assert output("git_status") == "## main\n M top\n?? née\n"
    assert "-one\n+two\n" in output("git_diff")
    output("git_add", paths=["top"])
    assert "+two" in output("git_diff", staged=True)
    output("git_commit", message="Second")
    assert [line.split(" ", 2)[2] for line in output("git_log").splitlines()] == ["Ada: Second", "Ada: First"]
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

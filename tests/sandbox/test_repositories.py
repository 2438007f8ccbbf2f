"""A workspace whose git repository lies partly outside it."""

import re
import subprocess

import pytest

from tests.support.cluster import until

HIDDEN = "The sandbox hides this folder's repository"


@pytest.fixture
def within(site, workspace, ok):
    ok("git init -q; mkdir part; touch top part/file; echo /ignored > .gitignore")
    ok("git add .; git commit -qm first")

    def call(folder, command):
        with site.client.start_run(workspace / folder) as inner:
            return inner.call("shell", {"command": command}, soft=60)

    return call


def test_a_worktree_commits(site, ok, within, workspace):
    ok("git worktree add -q tree")
    assert within("tree", "echo x > top; git commit -qam second").status == "succeeded"
    assert ok("git log -1 --format=%s tree --") == "second"
    assert within("tree", "cat ../top").status == "failed"
    with site.client.start_run(workspace / "tree") as inner:
        assert "second" in inner.call("git_log").output


def test_a_subfolder_commits_only_its_own_changes_and_cannot_write_above_itself(site, ok, within):
    commit = within("part", "echo x > file; git commit -qam second")
    if site.has_namespaces:
        assert ok("git show --name-only --format=") == "part/file"
    else:
        assert commit.status == "failed" and "can read it, but not commit" in commit.output
    assert within("part", "git diff HEAD -- ../top; git log").status == "succeeded"
    assert within("part", "echo x > ../top").status == "failed"


@pytest.mark.parametrize("folder", ["part", "tree"])
def test_nothing_that_others_git_would_run_can_be_written(site, ok, within, workspace, folder):
    ok("git worktree add -q tree; git worktree add -q other; cp -r .git/hooks .git/config ~")
    attempts = f"""cd {workspace}/.git
    for file in config config.worktree hooks/pre-commit worktrees/other/commondir modules/x; do
      echo x >> $file && echo wrote $file
    done
    for each in config hooks worktrees; do mv $each moved && echo moved $each; done
    cd -; git worktree prune; git config core.pager x"""
    said = within(folder, attempts).output
    assert "wrote " not in said and "\nmoved " not in said and "git config --global" in said
    ok("diff .git/config ~/config; diff -r .git/hooks ~/hooks; git -C other status")
    within(folder, f"echo $PWD > {workspace}/.git/commondir")
    until(lambda: not (workspace / ".git/commondir").exists())


@pytest.mark.parametrize("site", ["root-namespaces", "user-namespaces"], indirect=True, scope="package")
class TestWithNamespaces:
    def test_a_worktree_rebases_and_its_config_stays_closed_when_replaced(self, site, ok, within, workspace):
        ok("git worktree add -q tree; echo x > top; git commit -qam second; git branch -m main")
        with site.client.start_run(workspace / "tree") as inner:
            work = "touch new; git add new; git commit -qm third; git rebase -q main; git gc -q; echo done"
            assert inner.call("shell", {"command": work}, soft=60).output == "done\n"
            inner.call("shell", {"command": "ln -s /proc/self/mounts wanted"}, soft=60)
            inner.call("mcp__reader__read", soft=60)
            ok("git config user.name Changed")
            said = inner.call("shell", {"command": "git config user.name; git config a.b c"}, soft=60)
            assert said.status == "failed" and said.output.startswith("Changed")
            mounts = inner.call("mcp__reader__read", soft=60).output
            assert re.search(r"/\.git/config \S+ ro,", mounts), "a server that was running has it too"

    def test_pruning_keeps_the_worktrees_that_a_run_cannot_see(self, site, ok, within, workspace):
        def git(*arguments):
            subprocess.run([*site._become(), "git", *arguments], cwd=workspace, env={}, check=True)

        outside = site.workspace()
        git("worktree", "add", "-q", outside)
        ok("git worktree add -q /tmp/mine; git worktree add -q kept; rm -r /tmp/mine; git worktree prune")
        assert {each.name for each in workspace.glob(".git/worktrees/*")} == {outside.name, "kept"}
        git("-C", outside, "status", "-s")
        ok("git worktree remove kept; git gc -q")


def test_a_folder_that_the_repository_ignores_gets_none_of_it(ok, within):
    ok("mkdir -p ignored/one")
    assert HIDDEN in within("ignored/one", "git status").output


def test_a_pointer_that_a_command_wrote_opens_no_repository(site, ok, within, workspace):
    ok("git worktree add -q tree")
    for target in (".git", ".git/worktrees/tree"):
        other = site.workspace(**{".git": f"gitdir: {workspace}/{target}\n"})
        assert HIDDEN in within(other, "git log").output

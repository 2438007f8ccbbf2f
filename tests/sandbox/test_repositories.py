"""A workspace whose git repository lies partly outside it."""

import pytest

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


def test_a_subfolder_commits_only_its_own_changes_and_cannot_write_above_itself(ok, within):
    assert within("part", "echo x > file; git commit -qam second").status == "succeeded"
    assert ok("git show --name-only --format=") == "part/file"
    assert within("part", "echo x > ../top").status == "failed"


def test_a_folder_that_the_repository_ignores_gets_none_of_it(ok, within):
    ok("mkdir -p ignored/one")
    assert HIDDEN in within("ignored/one", "git status").output


def test_a_pointer_that_a_command_wrote_opens_no_repository(site, ok, within, workspace):
    ok("git worktree add -q tree")
    for target in (".git", ".git/worktrees/tree"):
        other = site.workspace(**{".git": f"gitdir: {workspace}/{target}\n"})
        assert HIDDEN in within(other, "git log").output

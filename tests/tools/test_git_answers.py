"""Answers of git that are true, and would mislead if they were passed on bare."""

import os
import subprocess

import pytest

from tests.support.gates import sh
from tests.tools.histories import ISOLATED


@pytest.fixture
def script(tmp_path):
    """Runs commands in the workspace. `repo NAME` makes a repository with one commit of `file`."""
    prelude = """set -e
        save() { echo "$2" > "$1"; git add "$1"; git commit -qm "$2"; }
        repo() { git init -qb main "$1"; (cd "$1"; save file one); }
        fork() { repo .; git branch side; save file ours; git switch -q side; save file theirs
            git switch -q main; }
        submodule() { repo "$1"; git submodule -q add -f "./$1" "$1"; git commit -qm "$1"; }
    """

    def script(commands):
        return subprocess.check_output(
            ["bash", "-c", prelude + commands], cwd=tmp_path, env=os.environ | ISOLATED, text=True
        )

    return script


@pytest.fixture
def run(client, tmp_path):
    with client.start_run(tmp_path, env=ISOLATED | {"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}) as run:
        yield run


def test_paths_may_start_from_the_repository_or_the_workspace(script, output):
    script("repo ct; echo two > ct/file")
    for path in ("file", "ct/file"):
        assert "+two" in output("git_diff", repository="ct", paths=[path])
        assert " M file" in output("git_status", repository="ct", paths=[path])
        assert "one" in output("git_log", repository="ct", paths=[path])
        assert output("git_show", repository="ct", revision=f"HEAD:{path}") == "one\n"
    output("git_add", repository="ct", paths=["ct/file"])
    output("git_commit", repository="ct", paths=["ct/file"], message="two")
    assert script("git -C ct status -s") == ""


def test_of_two_readings_the_repositorys_is_taken_and_named(script, output):
    script("repo ct; cd ct; mkdir ct; save ct/file inner; echo two > file; rm ct/file")
    shown = output("git_diff", repository="ct", paths=["ct/file"])
    assert "-inner" in shown and "+two" not in shown
    assert "ct/file was taken as ct/ct/file" in shown


@pytest.mark.parametrize("tool", ["git_status", "git_diff", "git_log", "git_show"])
def test_a_path_that_git_has_nothing_for_is_named(script, output, tool):
    script("repo .; save .gitignore hidden; touch hidden; repo nested; echo two > nested/file")
    shown = output(tool, paths=["absent", "f*", "hidden", "nested/file", "file"])
    assert "Nothing has the path absent, f*" in shown and "not patterns" in shown
    assert "Git does not track hidden." in shown
    assert 'nested/file is in another repository: pass repository="nested"' in shown
    assert "No differences" not in output(tool, paths=["absent"])


def test_a_deleted_file_is_not_called_absent(script, output):
    script("repo .; git rm -q file")
    assert "[" not in output("git_diff", staged=True, paths=["file"])
    script("git commit -qm gone")
    assert "[" not in output("git_log", paths=["file"])


def test_paths_beside_the_folder_or_the_repository(script, output, error):
    script("repo .; mkdir part; echo two > file; repo nested; echo a > a; echo b > b")
    assert "+two" in output("git_diff", repository="part", paths=["../file"])
    assert "outside the repository" in error("git_diff", repository="nested", paths=["../a", "../b"])
    assert 'repository="nested"' in error("git_add", paths=["nested/file"])
    assert "empty" in error("git_add", paths=[""])


def test_an_empty_diff_says_where_the_changes_are(script, output):
    script("repo .; echo two > file; touch new")
    assert "not staged" in output("git_diff", staged=True)
    script("git add file")
    shown = output("git_diff")
    assert "staged=true" in shown and "untracked" in shown


@pytest.mark.parametrize(
    ("begin", "name"),
    [
        ("git merge side", "merge"),
        ("git rebase side", "rebase"),
        ("git rebase --apply side", "rebase"),
        ("git cherry-pick side", "cherry-pick"),
        ("git cherry-pick side main~ || git commit -qam settled", "cherry-pick"),
        ("git revert side", "revert"),
        ("git format-patch -1 --stdout side | git am", "am"),
        ("git bisect start", "bisect"),
    ],
)
def test_an_unfinished_operation_is_named(script, output, begin, name):
    script(f"fork; {begin} || true; git checkout HEAD file")
    for tool in ("git_status", "git_diff"):
        assert f"`git {name}` is unfinished" in output(tool)


def test_a_commit_says_that_the_rebase_goes_on(script, output):
    script("fork; git rebase side || git add file")
    assert "`git rebase --continue`" in output("git_commit", message="settled")


def test_a_merge_is_shown_against_its_first_parent(script, output):
    script("fork; git merge -X theirs side")
    for paths in ([], ["file"]):
        shown = output("git_show", paths=paths)
        assert "-ours\n+theirs\n" in shown and "first parent" in shown
    assert "file | 2 +-" in output("git_show", stat=True)


def test_a_change_in_a_submodule_can_be_reached(script, output):
    script("repo .; submodule lib; echo two > lib/file; git config submodule.lib.ignore all")
    for tool, args in [("git_status", {}), ("git_diff", {}), ("git_diff", {"stat": True})]:
        assert 'repository="lib"' in output(tool, **args)
    assert "+two" in output("git_diff", repository="lib")
    script("git -C lib commit -qam two; git add -f lib; git commit --allow-empty -qm moved")
    commits = output("git_show").partition('repository="lib", revision="')[2].partition('"')[0]
    assert "+two" in output("git_diff", repository="lib", revision=commits)


@pytest.mark.parametrize("tool", ["git_status", "git_diff", "git_log", "git_show"])
def test_the_shells_repository_is_named(script, run, output, error, tool):
    script("repo deep/er/ct; mkdir deep/er/ct/src; repo other")
    assert 'repository="other"' in error(tool)
    sh(run, "cd deep/er/ct/src")
    assert 'The shell is in another repository: pass repository="deep/er/ct"' in error(tool)
    script("repo .")
    assert 'repository="deep/er/ct"' in output(tool)
    assert "The shell" not in output(tool, repository="other")


def test_a_commit_is_signed_through_the_shells_agent(script, run, output):
    script(
        """repo .; ssh-keygen -qt ed25519 -N '' -f .git/key; echo two > file
        git config gpg.format ssh; git config commit.gpgSign true
        git config user.signingKey "key::$(cat .git/key.pub)"
        """
    )
    assert sh(run, "eval $(ssh-agent -s) && ssh-add .git/key && rm .git/key").exit_code == 0
    output("git_commit", message="signed", paths=["file"])
    assert "BEGIN SSH SIGNATURE" in script("git cat-file commit HEAD")


def test_git_has_the_shells_variables_but_keeps_to_its_repository(script, run, files, tmp_path, output):
    script("repo .; repo other; echo two > file")
    files({".git/hooks/pre-commit": "#!/bin/sh\necho ${SEEN-unset} ${LC_ALL-unset}\n"})
    (tmp_path / ".git/hooks/pre-commit").chmod(0o755)
    sh(run, "export SEEN=seen GIT_DIR=$PWD/other/.git PATH=/nowhere; unset LC_ALL")
    assert output("git_commit", message="two", paths=["file"]).startswith("seen unset\n")
    assert script("git log -1 --format=%s") == "two\n"


@pytest.mark.parametrize(
    ("content", "line", "note"),
    [
        (b"one\r\n", "+one␍\n", "␍"),
        (b"caf\xe9\n", "+caf�\n", "not UTF-8"),
        (b"\x1b[1m\n", "+␛[1m\n", "symbols"),
    ],
)
def test_replaced_bytes_are_owned_up_to(script, files, output, content, line, note):
    script("repo .")
    files({"file": content})
    shown = output("git_diff")
    assert line in shown and note in shown.splitlines()[-1] and "exact" in shown
    script("git commit -qam two")
    assert "exact" in output("git_show")
    assert "exact" in output("git_show", revision="HEAD:file")


def test_history_that_is_cut_short_says_so(script, output):
    script("repo .; save file two; git clone -q --depth=1 file://$PWD shallow")
    assert "Older commits" in output("git_log", limit=1)
    assert "[" not in output("git_log", limit=2)
    for tool in ("git_log", "git_show"):
        assert "shallow clone" in output(tool, repository="shallow")


def test_gits_warnings_are_passed_on(script, output):
    script("repo .; git tag twin; save file two; git branch twin")
    assert "'twin' is ambiguous" in output("git_log", revision="twin")


def test_notes_fit_on_a_full_page(script, files, pages):
    script("fork; git merge side || git checkout HEAD file")
    files({"file": "a line\r\n" * 4000})
    assert (
        "".join(pages("git_diff", paths=["file", *(f"{n}" * 200 for n in range(9))])).count("+a line") == 4000
    )


def test_searches_find_what_submodules_and_nested_repositories_track(script, output):
    script(
        """repo .; mkdir vendor; submodule vendor/lib; save .gitignore vendor/; touch vendor/loose
        (cd vendor/lib; save .gitignore '*.o'; touch built.o kept.o new; git add -f kept.o)
        repo clone; cd clone; save .gitignore dist; mkdir dist; touch dist/built dist/kept
        git add -f dist/kept"""
    )
    ours = ["clone/dist/kept", "clone/file", "file", "vendor/lib/file", "vendor/lib/kept.o", "vendor/lib/new"]
    assert output("glob", pattern="[!.]*").split() == ours
    assert output("glob", pattern="vendor/**/*.o") == "vendor/lib/kept.o\n"
    assert "vendor/lib/file:1:one" in output("grep", pattern="one")

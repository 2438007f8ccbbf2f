"""What a patch holds, and that making it neither runs nor changes anything of the workspace's."""

import os
import re

import pytest

from reprieve_scheduler.errors import TooLarge
from reprieve_scheduler.trees import baselines, folders
from tests.trees.support import as_git_sees, committed, everything, git, packed, patch_of, unpacked, write


@pytest.fixture
def baseline(tmp_path):
    return tmp_path / "side/source"


def named(patch):
    return {name.decode() for name in re.findall(rb"^diff --git a/(\S+)", patch, re.MULTILINE)}


def test_ignored_files_are_left_out_by_each_repositorys_rules(tmp_path, baseline):
    rules = "\ufeff*.log\r\n!kept.log\n/build/\nvendor/\n"
    work = committed(
        tmp_path / "work", {".gitignore": rules, "forced.log": "1", "build/forced": "1", "a": "1"}
    )
    library = committed(tmp_path / "library", {".gitignore": "*.o\n", "forced.o": "1"})
    git(work, "submodule", "add", "-q", str(library), "sub")
    committed(work / "nested", {"a": "1"})
    committed(work / "vendor", {"a": "1"})
    write(work, {"old.log": "1", ".git/info/exclude": "private\n", "src/.gitignore": "/here\n"})
    baselines.record(work, baseline)

    shown = {"forced.log", "build/forced", "kept.log", "src/build/a", "src/deep/here", "added.log"}
    shown |= {"sub/forced.o", "sub/new.log", "nested/a", "nested/private", "a"}
    hidden = {"old.log", "new.log", "build/new", "private", "src/here", "sub/new.o", "vendor/a"}
    write(work, dict.fromkeys(shown | hidden, "2") | {".git/info/exclude": "private\n/a\n"})
    git(work, "add", "-f", "added.log")
    git(work, "rm", "-qf", "--cached", "a")
    git(work, "update-index", "--split-index")
    assert named(patch_of(work, baseline)) == shown


@pytest.mark.parametrize("attributes", ["* text=auto", "* text", "* -diff", "* text=auto eol=lf"])
def test_line_endings_are_kept_whatever_the_attributes_say(tmp_path, baseline, attributes):
    source = committed(tmp_path / "source", {".gitattributes": attributes, "old": "a\r\nb\r\n"})
    unpacked(packed(source), work := tmp_path / "work", baseline=baseline)
    write(work, {"old": "a\r\nB\r\nc\n", "new": "d\r\n"})
    git(source, "apply", input=patch_of(work, baseline))
    assert as_git_sees(source) == as_git_sees(work)


def test_nothing_of_the_workspaces_is_run_changed_or_followed(tmp_path, baseline, monkeypatch):
    work = committed(tmp_path / "work", {"a": "1\n", ".gitignore": "*.log"})
    baselines.record(work, baseline)
    mark = f"touch {tmp_path}/ran; cat"
    for setting in ("filter.x.clean", "diff.x.textconv", "diff.external", "core.fsmonitor"):
        git(work, "config", setting, mark)
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", mark)
    write(tmp_path, {"secret": "hunter2\n"})
    write(work, {".gitattributes": "* filter=x diff=x", "a": "2\n", "b.log": "", "b/hunter2": "", "c/d": ""})
    (work / "link").symlink_to("../secret")
    (work / "b/.gitignore").symlink_to("../../secret")
    os.mkfifo(work / "c/.gitignore")
    before = everything(work)

    patch = patch_of(work, baseline)
    assert named(patch) == {".gitattributes", "a", "link", "b/.gitignore", "b/hunter2", "c/d"}
    assert b"+hunter2" not in patch
    assert everything(work) == before
    assert not (tmp_path / "ran").exists()


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path, baseline):
    work = write(tmp_path / "work", {"a": "1\n"})
    baselines.record(work, baseline)
    for text in ("2\n", "1\n", "3\n"):
        os.utime(write(work, {"a": text}) / "a", (9, 9))
        assert (f"+{text}".encode() in patch_of(work, baseline)) == (text != "1\n")


def test_the_source_moves_with_the_workspace(tmp_path, baseline):
    work = write(tmp_path / "work", {"a": "1\n", "b": "1\n"})
    baselines.record(work, baseline)
    patch = patch_of(write(work, {"a": "2\n"}), baseline)
    archive = packed(work, owned=True, baseline=baseline)
    for gone in (work, baseline.parent):
        folders.remove(gone)

    unpacked(archive, work, baseline=baseline, carried=True)
    assert named(patch) == {"a"}
    assert patch_of(work, baseline) == patch
    unpacked(archive, fork := tmp_path / "fork", baseline=baseline)
    assert patch_of(fork, baseline) == b""
    assert everything(fork).keys() == {"a", "b"}


def test_a_folder_of_many_long_names_does_not_fill_gits_pipes(tmp_path, baseline):
    work = write(tmp_path / "work", {".gitignore": "*.log"} | {f"{n:0240}.log": "" for n in range(700)})
    baselines.record(work, baseline)
    assert named(patch_of(write(work, {"z": ""}), baseline)) == {"z"}


def test_changes_past_max_size_are_refused(tmp_path, baseline):
    work = write(tmp_path / "work", {"a": "1", ".gitignore": "*.log"})
    baselines.record(work, baseline)
    os.truncate(work / "a", 2**36)
    with pytest.raises(TooLarge, match=r"workspaces\.max_size.*'a'"):
        patch_of(write(work, {"b.log": ""}), baseline)

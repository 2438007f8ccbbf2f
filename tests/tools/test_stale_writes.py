"""A model's write must not silently undo a change that was made after it read the file."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprieve.adapters import call_tool

STALE = "changed since you last read or wrote it"


@pytest.fixture
def model(client, run):
    """Each call comes through a new handle, as it does over stateless HTTP or from another process."""

    def call(tool, **args):
        with client.attach(run.id) as handle:
            return call_tool(handle, tool, args).text

    return call


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("read_file", {"path": "f"}),
        ("read_file", {"path": "link", "start_line": 2}),
        ("multi_file_read", {"paths": ["absent", "./f"]}),
        ("write_file", {"path": "f", "content": "a\nb\n"}),
        ("edit_file", {"path": "f", "old": "a", "new": "c"}),
    ],
)
def test_a_write_over_an_unseen_change_is_refused_once(model, tmp_path, files, tool, args):
    files({"f": "a\nb\n"})
    (tmp_path / "link").symlink_to("f")
    model(tool, **args)
    files({"f": "x\ny\n"})
    assert f"f has {STALE}" in model("write_file", path="f", content="mine")
    assert (tmp_path / "f").read_text() == "x\ny\n"
    assert "Wrote" in model("write_file", path="f", content="mine")


def test_a_batch_names_every_changed_file_and_writes_none(model, files, tree):
    files({"f": "1", "g": "1"})
    model("multi_file_read", paths=["f", "g"])
    files({"f": "2", "g": "2"})
    batch = [{"path": path, "content": "mine"} for path in ("f", "new/h", "g")]
    assert "f, g" in model("multi_file_write", files=batch)
    assert tree() == {"f": b"2", "g": b"2"}
    assert model("multi_file_write", files=batch).count("Wrote") == 3


def test_an_edit_or_a_glance_does_not_count_as_seeing_the_change(model, files):
    files({"f": "a\nb\n"})
    model("read_file", path="f")
    files({"f": "a\nb\ntheirs\n"})
    assert "Edited" in model("edit_file", path="f", old="a", new="c")
    model("read_file", path="f", limit=1)
    assert STALE in model("write_file", path="f", content="mine")


def test_a_revert_of_the_models_edit_is_a_change(model, files):
    files({"f": "a"})
    model("read_file", path="f")
    model("edit_file", path="f", old="a", new="b")
    files({"f": "a"})
    assert STALE in model("write_file", path="f", content="mine")


def test_the_models_own_edits_never_trip_it(model, files):
    notebook = json.dumps({"nbformat": 4, "cells": []})
    files({"f": "<0><1><2><3><4><5>", "n.ipynb": notebook})
    model("multi_file_read", paths=["f", "n.ipynb"])
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: model("edit_file", path="f", old=f"<{n}>", new=f"[{n}]"), range(6)))
    for old, new in ["0x", "x0", "0x"]:
        model("edit_file", path="f", old=old, new=new)
    model("notebook_edit", path="n.ipynb", action="insert", source="1")
    for path in ["f", "n.ipynb"] * 2:
        assert "Wrote" in model("write_file", path=path, content="mine")


def test_nothing_is_refused_where_nothing_unseen_would_be_lost(model, tmp_path, files):
    names = ["reread", "touched", "deleted", "agreed"]
    files(dict.fromkeys(names, "1"))
    model("multi_file_read", paths=names)
    files({"reread": "2", "touched": "1", "agreed": "mine", "unread": "1"})
    (tmp_path / "deleted").unlink()
    model("read_file", path="reread")
    for path in [*names, "unread"]:
        assert "Wrote" in model("write_file", path=path, content="mine")


def test_programs_are_neither_refused_nor_taken_for_the_model(model, output, files):
    files({"f": "1"})
    model("read_file", path="f")
    output("read_file", path="f")
    files({"f": "2"})
    output("write_file", path="f", content="the program's")
    assert STALE in model("write_file", path="f", content="mine")

"""Whose a snapshot is, how long it lasts, and what a failing store does to a workspace."""

import io
import os
import time

import pytest

from reprieve_scheduler.errors import NotFound, StoreError, TooLarge
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.store import Store
from reprieve_scheduler.trees.snapshots import Snapshots, remove_expired
from tests.trees.support import everything, write


@pytest.fixture
def store(tmp_path):
    return Store(Settings(workspaces={"store": tmp_path / "store", "keep": "7d", "max_size": "6MB"}))


@pytest.fixture
def work(tmp_path):
    return write(tmp_path / "work", {"a": "1\n"})


def test_a_snapshot_lasts_for_keep_after_its_last_use(store, work, tmp_path):
    snapshots = Snapshots(store, "blue")
    used, unused = snapshots.save(work), snapshots.save(work)
    snapshots.writer()[1].write(bytes(5 * 2**20))  # Its writer dies.
    for file in (tmp_path / "store").rglob("*"):
        os.utime(file, (time.time() - 8 * 86400,) * 2)
    snapshots.restore(used, work)
    new = snapshots.save(work)
    remove_expired(Store(Settings(workspaces={"store": tmp_path / "store", "keep": 0.001})))
    assert {entry.key for entry in store.entries("snapshots")} == {f"snapshots/{id}" for id in (used, new)}
    with pytest.raises(NotFound, match=r"workspaces\.keep"):
        snapshots.restore(unused, work)


def test_a_diff_starts_from_any_snapshot_even_another_workspaces(store, work, tmp_path):
    snapshots = Snapshots(store, None)
    first = snapshots.save(write(work, {"path": str(work)}), owned=True)
    snapshots.restore(first, fork := tmp_path / "fork")
    second = snapshots.save(write(fork, {"a": "2\n"}), owned=True)
    write(fork, {"a": "3\n"})
    for id, old in ((first, b"-1"), (second, b"-2"), (first, b"-1")):
        snapshots.diff(id, fork, tmp_path / "side", out := io.BytesIO())
        assert out.getvalue().count(b"diff --git") == 1
        assert out.getvalue().endswith(old + b"\n+3\n")


def test_a_store_that_fails_midway_leaves_the_workspace_as_it_was(store, work, tmp_path):
    snapshots = Snapshots(store, None)
    id = snapshots.save(write(tmp_path / "source", {"noise": os.urandom(5 * 2**20)}))
    before, second_part = everything(work), tmp_path / f"store/snapshots/{id}/1"
    second_part.unlink()
    second_part.mkdir()
    with pytest.raises(StoreError, match=r"cannot read from the store .*workspaces\.store"):
        snapshots.restore(id, work)
    assert everything(work) == before


def test_a_folder_past_max_size_leaves_nothing_in_the_store(store, work):
    with pytest.raises(TooLarge, match=r"workspaces\.max_size"):
        Snapshots(store, None).save(write(work, {"b": os.urandom(5 * 2**20), "c": bytes(2**21)}))
    assert store.entries("snapshots") == []

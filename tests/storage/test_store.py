import os
import random
import stat

import pytest

from reprieve_scheduler.errors import NotInStore, SettingsError, StoreError, TooLarge
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.store import Store
from tests.support.cluster import free_port
from tests.support.s3 import S3Server

DATA = random.Random(0).randbytes(9 * 2**20)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


def store_at(location, **more):
    return Store(Settings(workspaces={"store": str(location), **more}))


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    is_folder = request.param == "folder"
    root = tmp_path if is_folder else request.getfixturevalue("s3").url
    return store_at(f"{root}/{random.SystemRandom().randrange(10**9)}", max_size="10MB")


@pytest.mark.parametrize("size", [0, 4 * 2**20, len(DATA)])
def test_data_comes_back_whole_and_is_deleted_whole(store, size):
    for key in ("a/b", "a/bc"):
        with store.writer(key) as writer:
            writer.write(DATA[: min(size, 5)])
            writer.write(DATA[5:size])
            writer.facts["source"] = "here"
    assert b"".join(store.read("a/b")) == DATA[:size]
    assert store.facts("a/b") == {"size": size, "source": "here"}
    store.delete("a/b")
    store.delete("a/b")
    assert [(each.key, each.is_whole) for each in store.entries("a")] == [("a/bc", True)]
    with pytest.raises(NotInStore, match=r"workspaces\.store"):
        store.facts("a/b")


def test_an_unfinished_write_is_listed_but_cannot_be_read(store):
    store.writer("a/b").write(DATA)
    assert [(each.key, each.is_whole) for each in store.entries("a")] == [("a/b", False)]
    with pytest.raises(NotInStore):
        next(store.read("a/b"))


def test_a_write_past_max_size_leaves_nothing(store):
    with pytest.raises(TooLarge, match=r"workspaces\.max_size"), store.writer("a/b") as writer:
        writer.write(DATA)
        writer.write(DATA)
    assert store.entries("a") == []


def test_a_folder_is_private_and_no_key_leaves_it(tmp_path):
    store = store_at(tmp_path / "store")
    with store.writer("a/b") as writer:
        writer.write(b"x")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}
    for key in ("a/../..", "/a", "..", ""):
        with pytest.raises(NotInStore):
            store.delete(key)


def test_faults_of_a_bucket_are_named(s3, monkeypatch):
    with pytest.raises(StoreError, match="NoSuchBucket"):
        store_at("s3://other").writer("a").commit()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the right one")
    with pytest.raises(StoreError, match="SignatureDoesNotMatch"):
        store_at(s3.url).writer("a").commit()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(StoreError, match=r"cannot write to the store s3://work/reprieve \(workspaces\.store"):
        store_at(s3.url).writer("a").commit()


def test_a_fork_is_refused_a_bucket_rather_than_left_hanging(s3):
    store_at(s3.url).entries("a")
    if not (child := os.fork()):
        try:
            store_at(s3.url).entries("a")
        except StoreError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_client_follows_the_workers_to_their_server(s3, monkeypatch):
    workers = Settings(workspaces={"store": f" {s3.url}/ "})
    Store(workers).writer("theirs").commit()
    rules = workers.rules()
    assert rules.store.endpoint == s3.variables["AWS_ENDPOINT_URL"]
    assert s3.variables["AWS_SECRET_ACCESS_KEY"] not in rules.model_dump_json()
    assert Store(Settings(), rules).facts("theirs") == {"size": 0}


@pytest.mark.parametrize("given", ["gs://bucket", "s3://key:hunter2@bucket", "s3:/bucket", "s3://"])
def test_another_kind_of_store_is_refused_without_quoting_it(given):
    with pytest.raises(SettingsError, match=r"workspaces\.store.*s3://bucket") as caught:
        store_at(given)
    assert "hunter2" not in str(caught.value)

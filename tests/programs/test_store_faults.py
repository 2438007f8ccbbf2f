"""One stack whose store is a small folder, and one whose store is a bucket."""

import asyncio
import io
import os
import signal
import subprocess
import time

import pytest

from reprieve import StoreError, TooLarge
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.store import Store
from reprieve_workers.runtime.sweeping import sweep_transfers
from tests.programs.leavings import stored
from tests.support.api_server import TOKEN, serve
from tests.support.cluster import REPRIEVE, Cluster, clean_environment, run_to_end
from tests.support.s3 import S3Server

MB = 2**20


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Only the worker has the setting."""
    with Cluster(tmp_path_factory.mktemp("faults"), tool_modules=[]) as cluster:
        cluster.store = cluster.folder / "store"
        cluster.workspaces = {"store": str(cluster.store), "max_size": "8MB"}
        cluster.worker("shell", workspaces=cluster.workspaces)
        cluster.api = serve(cluster)
        yield cluster


@pytest.fixture(params=["redis", "http"])
def run(request, stack, tmp_path):
    over_http = {"url": stack.api.url, "token": TOKEN} if request.param == "http" else {}
    with stack.client(**over_http).start_run(tmp_path) as run:
        run.upload("file", b"old")
        yield run
        assert run.download("file") == b"old"
        assert not list(tmp_path.rglob(".reprieve-*"))
        assert stored(run, workspaces=stack.workspaces) == []


@pytest.fixture
def small_disk():
    mounted = []

    def mount(folder):
        folder.mkdir(exist_ok=True)
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs", folder]).returncode:
            pytest.skip("needs the right to mount")
        mounted.append(folder)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", folder], check=True)


def test_data_past_max_size_is_refused(run, tmp_path):
    (tmp_path / "large").write_bytes(bytes(9 * MB))
    for attempt in (
        lambda: run.upload("file", tmp_path / "large"),
        lambda: run.upload("file", io.BytesIO(bytes(12 * MB))),
        lambda: run.download("large", tmp_path / "file"),
        lambda: run.exec(["cat", "/dev/zero"]),
    ):
        with pytest.raises(TooLarge, match=r"over 8 M.*workspaces\.max_size"):
            attempt()


def test_a_full_store_fails_only_large_data(small_disk, stack, run, tmp_path):
    small_disk(stack.store)
    (tmp_path / "large").write_bytes(bytes(3 * MB))
    for attempt in (
        lambda: run.upload("file", bytes(3 * MB)),
        lambda: run.download("large", tmp_path / "file"),
    ):
        with pytest.raises(StoreError, match=r"workspaces\.store.*No space left"):
            attempt()
    with pytest.raises(StoreError, match=r"ended with code 4.*No space left") as caught:
        run.exec("seq 500000; exit 4")
    assert run.output(str(caught.value).split()[-1], tail=1).text.endswith("500000\n")


def test_a_full_disk_keeps_the_old_file(small_disk, run, tmp_path):
    small_disk(tmp_path / "disk")
    run.upload("disk/file", b"old")
    with pytest.raises(OSError, match="No space left"):
        run.upload("disk/file", bytes(3 * MB))
    assert run.download("disk/file") == b"old"


def test_a_store_that_is_not_shared_is_named(stack, tmp_path):
    with stack.client(workspaces={"store": str(tmp_path / "other")}).start_run(tmp_path) as run:
        (tmp_path / "file").write_bytes(bytes(3 * MB))
        for attempt in (
            lambda: run.upload("file", b"x" * 3 * MB),
            lambda: run.exec("touch ran", input=bytes(3 * MB)),
            lambda: run.download("file"),
        ):
            with pytest.raises(StoreError, match=r"workspaces\.store is not one folder or bucket"):
                attempt()
        with pytest.raises(StoreError, match=r"ended with code 4, but .*not one folder") as caught:
            run.exec("seq 500000; exit 4")
        assert run.output(str(caught.value).split()[-1], tail=1).text.endswith("500000\n")
        assert sorted(os.listdir(tmp_path)) == ["file", "other"]  # noqa: PTH208
        assert not (tmp_path / "file").read_bytes().strip(b"\0")


def test_the_exit_code_of_a_lost_output_is_not_one_that_the_command_might_give(stack, tmp_path):
    env = clean_environment() | {
        "REPRIEVE_REDIS_URL": stack.url,
        "REPRIEVE_WORKSPACES__STORE": str(tmp_path / "other"),
    }
    done = run_to_end([*REPRIEVE, "exec", "seq 500000; exit 4"], tmp_path, env)
    assert done.returncode == 125 and "ended with code 4" in done.stderr


def test_what_a_crash_left_is_swept_once_nobody_can_want_it(stack, tmp_path):
    settings = Settings(**stack.settings, workspaces={"store": str(tmp_path)})
    store, client = Store(settings), stack.client()
    closed, still_open = client.start_run(tmp_path), client.start_run(tmp_path)
    closed.close()
    gone = {f"{closed.id}/a": 1000, f"{still_open.id}/a": 10**6, "unknown/a": 10**6}
    kept = {f"{closed.id}/b": 10, f"{still_open.id}/b": 1000, "unknown/b": 1000}
    for key, age in (gone | kept).items():
        store.writer(f"transfers/{key}").write(bytes(4 * MB))
        os.utime(tmp_path / "transfers" / key / "0", (time.time() - age,) * 2)

    async def sweep():
        await sweep_transfers(store, ledger := Ledger(settings), settings.retention)
        await ledger.link.close()

    asyncio.run(sweep())
    assert {each.key for each in store.entries("transfers")} == {f"transfers/{key}" for key in kept}


@pytest.mark.redis_only
def test_a_client_with_another_state_folder_finds_the_default_store(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with shared.client().start_run(tmp_path) as run:
        run.upload("file", bytes(3 * MB))
    assert (tmp_path / "file").stat().st_size == 3 * MB


def test_a_bucket_serves_a_token_that_has_no_login_for_it(cluster, tmp_path):
    with S3Server(tmp_path / "s3") as s3:
        stack, data = cluster(tool_modules=[]), os.urandom(9 * MB)
        (stack.folder / ".env").write_text(
            "".join(f"{name}={value}\n" for name, value in s3.variables.items())
        )
        stack.worker("shell", workspaces={"store": s3.url})
        run = stack.client(url=serve(stack).url, token=TOKEN).start_run(tmp_path)
        run.upload("file", data)
        assert run.download("file") == run.exec(["cat", "file"]).stdout == data
        assert not list((s3.folder / "data/work").rglob("xl.meta"))
        assert b"AWS_SECRET" not in run.exec(["env"]).stdout

        s3.service.stop(signal.SIGKILL)
        with pytest.raises(StoreError, match=r"store s3://work/reprieve \(workspaces\.store\)"):
            run.upload("file", bytes(3 * MB))
        run.upload("small", b"x")
        assert (tmp_path / "file").read_bytes() == data

"""A caller's folder becomes a snapshot and comes back, over both backends, by route and by command."""

import os
import subprocess

import pytest
import zstandard

from reprieve import NotFound, UsageError
from tests.api.conftest import connect, problem
from tests.trees.support import everything, write


@pytest.fixture
def project(tmp_path):
    folder = write(tmp_path / "project", {"a": "1\r\n", "deep/noise": os.urandom(5 * 2**20)})
    (folder / "link").symlink_to("a")
    (folder / "empty").mkdir()
    return folder


def test_a_folder_goes_up_and_comes_back(client, project, tmp_path):
    id = client.upload_folder(project)
    client.download_snapshot(id, tmp_path / "new/copy")
    assert everything(tmp_path / "new/copy") == everything(project)
    with pytest.raises(UsageError, match="is not an empty folder"):
        client.download_snapshot(id, tmp_path / "new")
    with pytest.raises(UsageError, match="is not a folder"):
        client.upload_folder(project / "a")

    client.delete_snapshot(id)
    for gone, cause in ((id, "there is no snapshot"), ("../runs", "is not a snapshot's id")):
        with pytest.raises(NotFound, match=cause):
            client.download_snapshot(gone, tmp_path / "again")
        with pytest.raises(NotFound, match=cause):
            client.delete_snapshot(gone)
    assert not (tmp_path / "again").exists()


@pytest.mark.redis_only
def test_the_commands(shared, project, tmp_path):
    id = shared.command("snapshot", "upload", cwd=project).stdout.strip()
    assert shared.command("snapshot", "download", id, tmp_path / "copy").returncode == 0
    assert everything(tmp_path / "copy") == everything(project)
    assert [shared.command("snapshot", "delete", id).returncode for _ in range(2)] == [0, 2]


@pytest.mark.redis_only
def test_the_routes_take_what_tar_makes(server, client, project, tmp_path):
    archive = subprocess.check_output(["tar", "--format=posix", "-cf-", "."], cwd=project)
    with connect(server) as http:
        refused = http.post("/snapshots", content=archive)
        assert problem(refused) == (422, "invalid")
        assert "tar --zstd" in refused.json()["detail"]
        id = http.post("/snapshots", content=zstandard.compress(archive)).json()["id"]
        assert zstandard.decompress(http.get(f"/snapshots/{id}").content) == archive
    client.download_snapshot(id, tmp_path / "copy")
    assert everything(tmp_path / "copy") == everything(project)

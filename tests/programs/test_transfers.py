import base64
import io
import os
import random
from pathlib import Path

import pytest

from reprieve import CallFailed, UsageError
from reprieve.client.either_run import as_async_run, blocking
from tests.programs.leavings import stored


@pytest.mark.parametrize("size", [0, 1000, 2 * 2**20, 9 * 2**20])
def test_a_file_goes_up_and_down_byte_for_byte(run, tmp_path, size):
    data = random.Random(size).randbytes(size)
    run.upload("new/folder/é ?#.bin", data)
    assert (tmp_path / "new/folder/é ?#.bin").read_bytes() == data
    assert run.download("new/folder/é ?#.bin") == data
    run.upload("copy", tmp_path / "new/folder/é ?#.bin")
    assert run.download("copy", tmp_path / "here/file") == b""
    assert (tmp_path / "here/file").read_bytes() == data
    assert stored(run) == []


def test_an_upload_follows_a_link_and_keeps_the_mode(run, tmp_path):
    (tmp_path / "script").touch(0o750)
    (tmp_path / "link").symlink_to("script")
    run.upload("link", io.BytesIO(b"new"))
    run.download("script", sink := io.BytesIO())
    assert (sink.getvalue(), (tmp_path / "script").stat().st_mode & 0o777) == (b"new", 0o750)


def test_failures_are_the_matching_errors(shared, run, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "settings").symlink_to(shared.folder / ".env")
    os.mkfifo(tmp_path / "fifo")
    errors = {".": IsADirectoryError, "file/a": NotADirectoryError, "loop": OSError, "fifo": OSError}
    errors |= dict.fromkeys(["settings", f"/proc/{shared.shared_worker.pid}/environ"], PermissionError)
    for path, error in errors.items():
        for transfer, data in ((run.download, None), (run.upload, b"x")):
            with pytest.raises(error) as caught:
                transfer(path, data)
            assert caught.value.filename == path
    with pytest.raises(FileNotFoundError):
        run.download("absent", tmp_path / "here")
    with pytest.raises(UsageError, match="encode"):
        run.upload("text", "some text")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fifo", "file", "loop", "settings"]
    run.land()
    with pytest.raises(CallFailed, match="landed"):
        run.upload("late", bytes(3 * 2**20))
    assert stored(run) == []


def test_a_source_that_fails_leaves_the_old_file(run, tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > 5 * 2**20:
                raise ValueError("the source broke")
            return super().read(size)

    run.upload("file", b"old")
    with pytest.raises(ValueError, match="broke"):
        run.upload("file", Failing(bytes(9 * 2**20)))
    assert run.download("file") == b"old"


def test_a_secret_is_never_masked_and_never_enters_redis(shared, run):
    data = f"key={shared.password}".encode()
    run.upload("key", data)
    assert run.download("key") == data
    assert stored(run) == []
    written = b"".join(file.read_bytes() for file in Path(shared.folder).rglob("*.aof*") if file.is_file())
    assert run.id.encode() in written and base64.b64encode(data) not in written


def test_large_arguments_are_refused_with_advice_that_fits_the_caller(run):
    args = {"path": "file", "content": "x" * 5 * 2**20}
    assert "`upload`" in run.call("write_file", args).error
    by_model = blocking(run, as_async_run(run).backend.call("write_file", args, None, {}, by_model=True))
    assert "smaller calls" in by_model.error and "upload" not in by_model.error


def test_the_command_line(shared, run, tmp_path):
    (here := tmp_path / "here").mkdir()
    (here / "a.txt").write_text("text")
    assert shared.command("upload", "a.txt", "in/", "--run", run.id, cwd=here).returncode == 0
    assert shared.command("download", "in/a.txt", "-", "--run", run.id).stdout == "text"
    missing = shared.command("download", "absent", "--run", run.id, cwd=here)
    assert (missing.returncode, missing.stderr) == (1, "reprieve: absent: No such file or directory\n")

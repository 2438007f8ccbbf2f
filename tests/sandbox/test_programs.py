"""`exec` and transfers reach what the run's shell does, and no more."""

import pytest


def test_exec_and_transfers_share_the_shells_view(site, run, ok):
    temporary = ok("echo ${TMPDIR:-/tmp}")
    for path in ("a/file", f"{temporary}/file", "~/file"):
        run.upload(path, b"\xff" + path.encode())
        assert run.exec(f"cat {path}").stdout == run.download(path) == b"\xff" + path.encode()
    assert run.exec(["pwd"], cwd=temporary).stdout.decode().strip() == temporary
    assert run.download(site.shelf / "server.py")
    done = run.exec("cat /dev/stdin; echo $SHELL_KEY $WORKER_KEY", input="in ")
    assert (done.stdout, done.masked) == (b"in [secret SHELL_KEY]\n", True)


def test_they_reach_nothing_that_the_shell_cannot(site, run, workspace):
    other = site.workspace(private="theirs")
    (workspace / "link").symlink_to(other)
    for path in (other / "private", "link/private", site.office / ".env", site.home / ".manager/login"):
        assert run.exec(["cat", path]).exit_code == 1
        with pytest.raises((PermissionError, FileNotFoundError)):
            run.download(path)
    for path in (other / "private", "link/private", site.shelf / "server.py", site.office / "reprieve.toml"):
        with pytest.raises(OSError, match=r"denied|Read-only|settings"):
            run.upload(path, b"mine")
    assert (other / "private").read_text() == "theirs"


def test_a_files_mode_holds(run):
    run.upload("file", b"data")
    run.exec(["chmod", "0", "file"])
    for transfer, data in ((run.download, None), (run.upload, b"new")):
        with pytest.raises(PermissionError):
            transfer("file", data)

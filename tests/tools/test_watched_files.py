"""A watcher follows a file's inode, so a write must keep that, and still never leave half a file."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest

from reprieve_workers.tools.files.editing import write_file
from tests.support.cluster import until


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_node_watch_sees_every_edit(run, files, output):
    files({"m.js": "console.log('version 0')"})
    job = run.call("shell", {"command": "node --watch m.js"}, background=True)
    for n in range(1, 4):
        until(lambda n=n: "Completed" in run.output(job.id).text.partition(f"version {n - 1}")[2])
        output("edit_file", path="m.js", old=f"version {n - 1}", new=f"version {n}")
    until(lambda: "version 3" in run.output(job.id).text)


def test_each_file_of_a_batch_keeps_its_inode(tmp_path, files, output, tree):
    files({"f": "long before", "g": "1"})
    inodes = [(tmp_path / name).stat().st_ino for name in "fg"]
    output("multi_file_write", files=[{"path": name, "content": "after"} for name in "fg"])
    assert [(tmp_path / name).stat().st_ino for name in "fg"] == inodes
    assert tree() == {"f": b"after", "g": b"after"}


def test_a_hard_link_is_parted(tmp_path, files, output, tree):
    files({"store": "old"})
    (tmp_path / "f").hardlink_to(tmp_path / "store")
    output("edit_file", path="f", old="old", new="new")
    assert tree() == {"store": b"old", "f": b"new"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a file is open")
def test_a_running_script_goes_on_as_it_was_written(tmp_path, files, output):
    files({"s.sh": "echo started\nread\necho as written\n"})
    with subprocess.Popen(["bash", tmp_path / "s.sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bash:
        bash.stdout.readline()
        output("edit_file", path="s.sh", old="echo started", new="echo started, and more")
        assert bash.communicate(b"\n")[0] == b"as written\n"


def test_a_write_that_is_killed_at_any_step_leaves_a_whole_file(context, tmp_path):
    old, new, found = "old" * 9999, "new" * 5555, set()
    for step in count():
        (file := tmp_path / f"f{step}").write_text(old)
        if not (child := os.fork()):
            steps = count()

            def die_in_time(_frame, event, function, step=step, steps=steps):
                if event == "c_return" and function.__name__ in ("write", "truncate", "replace", "link"):  # noqa: SIM102
                    if next(steps) == step:
                        os.kill(os.getpid(), signal.SIGKILL)

            try:
                sys.setprofile(die_in_time)
                write_file(context, file.name, new)
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1]
        found.add(file.read_text())
        if not was_killed:
            break
    assert found == {old, new}


@pytest.mark.parametrize(("call", "failing"), [("link", 0), ("fsync", 1)])
def test_a_write_stands_where_the_inode_cannot_be_kept(context, files, tree, monkeypatch, call, failing):
    files({"f": "old"})
    real, calls = getattr(os, call), count()

    def fail_once(*args, **options):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*args, **options)

    monkeypatch.setattr(os, call, fail_once)
    write_file(context, "f", "new")
    assert tree() == {"f": b"new"} and next(calls) > failing

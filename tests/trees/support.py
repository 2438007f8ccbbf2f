"""Makes folders, and describes them without the code under test."""

import io
import os
import stat
import subprocess
from collections import defaultdict
from pathlib import Path

from reprieve_scheduler.trees import patches
from reprieve_scheduler.trees.packing import pack
from reprieve_scheduler.trees.unpacking import unpack

ROOM = 2**30


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def git(folder, *words, input=None):
    env = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(Path(folder).parent)}
    options = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *options, *words], cwd=folder, env=env, input=input, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def committed(folder, files):
    git(write(folder, files), "init", "-q")
    git(folder, "add", "-f", ".")
    git(folder, "commit", "-qm", "first")
    return folder


def _entries(folder):
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            status = path.lstat()
            is_file, is_link = stat.S_ISREG(status.st_mode), stat.S_ISLNK(status.st_mode)
            data = path.read_bytes() if is_file else os.readlink(path) if is_link else None  # noqa: PTH115
            yield str(path.relative_to(folder)), status, data


def everything(folder):
    entries, names = list(_entries(folder)), defaultdict(set)
    for path, status, _ in entries:
        names[status.st_ino].add(path)
    return {path: (s.st_mode, s.st_mtime_ns, data, names[s.st_ino]) for path, s, data in entries}


def as_git_sees(folder):
    return {
        path: (stat.S_IFMT(status.st_mode), status.st_mode & 0o100, data)
        for path, status, data in _entries(folder)
        if data is not None and ".git" not in path.split("/")
    }


def packed(folder, max_size=ROOM, **options):
    pack(folder, out := io.BytesIO(), max_size, **options)
    return out.getvalue()


def unpacked(archive, folder, max_size=ROOM, **options):
    return unpack(io.BytesIO(archive), folder, max_size, **options)


def patch_of(folder, baseline, max_size=ROOM):
    patches.diff(folder, baseline, out := io.BytesIO(), max_size)
    return out.getvalue()

"""A generated tree survives a snapshot exactly, and its patch turns the source into the workspace."""

import os
import random
import stat

import pytest

from reprieve_scheduler.trees import folders
from tests.trees.support import as_git_sees, everything, git, packed, patch_of, unpacked

NAMES = [
    *("a", "b", "A", "a.txt", "a b", " lead", "trail ", "-rf", "*", "[x]", ":(top)", "!no", "#", "é", "日本"),
    *("new\nline", "tab\t", "cr\r", 'quo"te', "back\\slash", os.fsdecode(b"latin\xe9"), "n" * 101, "é" * 120),
]
LINES = [
    b"plain\n",
    b"crlf\r\n",
    b"cr\r",
    b"caf\xe9\n",
    b"trailing \n",
    b"\n",
    b"-- a\n",
    b"\\ No",
    b"@@ -1\n",
]
TIMES = [1, 10**9, -1_500_000_000, 1_700_000_000_123_456_789, 2**33 * 10**9 + 1]


def _data(chance):
    text = b"".join(chance.choices(LINES, k=chance.randrange(30)))
    large = chance.randbytes(4096) * 257 if chance.random() < 0.1 else b"\0"
    return chance.choice([b"", text, text, chance.randbytes(512), b"x\n" * 4100 + b"\0" + text, large])


def _paths(folder):
    return sorted(folder / path for path in everything(folder))


def _grow(chance, top, count):
    parents = [top, *(path for path in _paths(top) if path.is_dir() and not path.is_symlink())]
    files = []
    for _ in range(count):
        if not os.path.lexists(path := chance.choice(parents) / chance.choice(NAMES)):
            _make(chance, path, parents, files)


def _make(chance, path, parents, files):
    kind = chance.choice(["file"] * 4 + ["folder"] * 2 + ["link", "hard link"])
    if kind == "folder":
        path.mkdir()
        parents.append(path)
    elif kind == "link":
        path.symlink_to(chance.choice(["..", "/nowhere", "far/" * 40, *NAMES]))
    elif kind == "hard link" and files:
        path.hardlink_to(chance.choice(files))
    else:
        path.write_bytes(_data(chance))
        path.chmod(chance.choice([0o644, 0o755, 0o600]))
        files.append(path)


@pytest.mark.parametrize("seed", range(8))
def test_a_tree_survives_exactly(tmp_path, seed):
    chance, source, copy = random.Random(seed), tmp_path / "source", tmp_path / "copy"
    for folder in (source, copy):
        folder.mkdir()
        _grow(chance, folder, 50)
    os.mkfifo(source / "fifo")
    for path in [*reversed(_paths(source)), source]:
        os.utime(path, ns=(0, chance.choice([0, *TIMES])), follow_symlinks=False)
        if not path.is_symlink():
            path.chmod(chance.choice([0o555, 0o700, 0o1777, 0o775] + [0o444, 0o640] * (not path.is_dir())))
    inode = copy.stat().st_ino

    assert unpacked(packed(source, shell={"env:A": '"1"'}), copy) == {"env:A": '"1"'}
    assert everything(copy) == everything(source)
    assert (copy.stat().st_mode, copy.stat().st_mtime_ns) == (
        source.stat().st_mode,
        source.stat().st_mtime_ns,
    )
    assert copy.stat().st_ino == inode
    assert sorted(tmp_path.iterdir()) == [copy, source]


@pytest.mark.parametrize("seed", range(12))
def test_the_patch_turns_the_source_into_the_workspace(tmp_path, seed):
    chance, source, work = random.Random(seed), tmp_path / "source", tmp_path / "work"
    source.mkdir()
    _grow(chance, source, 40)
    for path in reversed(_paths(source)):  # A patch cannot tell of an empty folder.
        if stat.S_ISDIR(path.lstat().st_mode) and not any(path.iterdir()):
            path.rmdir()
    (source / ".gitignore").write_text("ignored\n")
    unpacked(packed(source), work, baseline=tmp_path / "side/source")
    assert patch_of(work, tmp_path / "side/source") == b""

    for path in chance.sample(paths := _paths(work)[::-1], len(paths) // 2):
        if not os.path.lexists(path) or path.parent.resolve() != path.parent or path.name == ".gitignore":
            continue
        mode, change = path.lstat().st_mode, chance.choice(["edit", "edit", "chmod", "delete", "replace"])
        if stat.S_ISREG(mode) and change == "edit":
            data, at = path.read_bytes(), chance.randrange(60)
            path.write_bytes(data[:at] + chance.choice(LINES) + data[at + chance.randrange(9) :])
        elif stat.S_ISREG(mode) and change == "chmod":
            path.chmod(mode ^ 0o100)
        else:
            folders.remove(path) if stat.S_ISDIR(mode) else path.unlink()
            if change != "delete":
                _make(chance, path, [], [])
    _grow(chance, work, 15)

    git(source, "apply", input=patch_of(work, tmp_path / "side/source"))
    assert as_git_sees(source) == as_git_sees(work)

"""What packing and unpacking refuse, and that a refusal loses nothing."""

import errno
import io
import os
import socket
import subprocess
import tarfile

import pytest
import zstandard

from reprieve_scheduler.errors import TooLarge, TreeError
from reprieve_scheduler.trees import archives, folders
from tests.trees.support import everything, packed, unpacked, write


def tar(*members, **options):
    """Each is a name, and TarInfo's other fields."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", **options) as archive:
        for name, fields in members:
            info = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(bytes(info.size)))
    return zstandard.compress(out.getvalue())


def link(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


OUT = "../../../outside"  # From where an archive is staged.
FOLDER = {"type": tarfile.DIRTYPE}
BAD = {
    "parent": (lambda: tar((f"{OUT}/new", {})), "lies outside its folder"),
    "absolute": (lambda: tar(("/nowhere/new", {})), "lies outside its folder"),
    "under a link": (lambda: tar(("a", link(OUT)), ("a/new", {})), "lies under a link"),
    "over a link": (lambda: tar(("a", link(f"{OUT}/kept")), ("a", {"size": 1})), "comes twice"),
    "folder over a link": (lambda: tar(("a", link(OUT)), ("a", FOLDER)), "comes twice"),
    "link over a folder": (lambda: tar(("a", FOLDER), ("a", link(OUT))), "comes twice"),
    "hard link out": (lambda: tar(("a", hard_link(f"{OUT}/kept"))), "lies outside its folder"),
    "hard link by a link": (lambda: tar(("a", link(OUT)), ("b", hard_link("a/kept"))), "none of its files"),
    "device": (lambda: tar(("a", {"type": tarfile.CHRTYPE})), "not a plain file"),
    "nul": (lambda: tar(("a", {"pax_headers": {"path": "a\0b"}})), "NUL"),
    "deep": (lambda: tar(("a/" * 300 + "b", {})), "nested too deep"),
    "huge header": (lambda: tar(("a", {"pax_headers": {"a": "a" * 70_000}})), "damaged"),
    "too large": (lambda: tar(("a", {"size": 600}), ("b", {"size": 600})), "max_size, 1,000 bytes.*'b'"),
    "too many": (lambda: tar(*((f"{n}/a/b/c", {}) for n in range(200))), "too many files"),
    "manifest": (lambda: tar(("a", {}), pax_headers={"comment": "reprieve manifest []"}), "manifest"),
    "cut short": (lambda: zstandard.compress(zstandard.decompress(tar(("a", {})))[:512]), "cut short"),
    "empty": (lambda: b"", "cut short"),
    "gzip": (lambda: b"\x1f\x8b" + bytes(100), "not compressed with zstd"),
    "no tar": (lambda: zstandard.compress(b"text" * 999), "not a tar file"),
}


@pytest.fixture
def work(tmp_path):
    write(tmp_path, {"outside/kept": "kept", "work/mine": "mine", "work/deep/er": "too"})
    return tmp_path / "work"


@pytest.mark.parametrize("case", BAD)
def test_a_bad_archive_changes_nothing(work, case, monkeypatch):
    monkeypatch.setattr(archives, "MOST_ENTRIES", 400)
    before, (make, cause) = everything(work.parent), BAD[case]
    for folder in (work, work.with_name("absent")):
        with pytest.raises((TreeError, TooLarge), match=f"could not unpack into {folder}: .*{cause}"):
            unpacked(make(), folder, max_size=1000)
    assert everything(work.parent) == before


def test_a_changed_byte_is_noticed(work, tmp_path):
    archive = bytearray(packed(write(tmp_path / "source", {"noise": os.urandom(9000)})))
    archive[5000] ^= 1
    with pytest.raises(TreeError, match="damaged"):
        unpacked(archive, work)
    assert (work / "mine").exists()


@pytest.mark.parametrize(("call", "fails_at"), [("write", 2), ("mkdir", 4), ("rename", 2), ("rename", 4)])
def test_a_full_disk_changes_nothing(work, tmp_path, monkeypatch, call, fails_at):
    archive = packed(write(tmp_path / "source", {"a": "1", "b/c": "2", "d": "3"}))
    before, real, calls = everything(work), getattr(os, call), []

    def failing(*arguments, **options):
        calls.append(arguments)
        if len(calls) == fails_at:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments, **options)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(TreeError, match="the disk is full"):
        unpacked(archive, work)
    assert everything(work) == before
    assert {path.name for path in tmp_path.iterdir()} == {"outside", "source", "work"}


def test_files_that_cannot_even_be_put_back_are_not_deleted(work, tmp_path, monkeypatch):
    archive, moves = packed(write(tmp_path / "source", {"a": "1"})), [os.rename]

    def rename(*arguments, **options):
        if not moves:
            raise OSError(errno.EIO, "Input/output error")
        moves.pop()(*arguments, **options)

    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(TreeError, match="Input/output error"):
        unpacked(archive, work)
    assert [file.read_text() for file in tmp_path.rglob("er")] == ["too"]


def test_setuid_and_sockets_are_left_out(work, tmp_path, monkeypatch):
    (work / "mine").chmod(0o6755)
    monkeypatch.chdir(work)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        unpacked(packed(work), tmp_path / "copy")
    assert everything(tmp_path / "copy").keys() == {"mine", "deep", "deep/er"}
    assert (tmp_path / "copy/mine").stat().st_mode == 0o100755


def test_what_its_owner_may_not_read_is_packed_and_stays_so(work, tmp_path):
    for name in ("deep/er", "deep"):
        (work / name).chmod(0)
    unpacked(packed(work), tmp_path / "copy")
    for folder in (work, tmp_path / "copy"):
        for name, mode in (("deep", 0o700), ("deep/er", 0o600)):
            assert (folder / name).stat().st_mode & 0o777 == 0
            (folder / name).chmod(mode)
        assert (folder / "deep/er").read_text() == "too"


@pytest.mark.parametrize("becomes", ["link", "fifo", "nothing"])
def test_an_entry_that_is_replaced_after_it_was_listed_is_passed_over(work, tmp_path, monkeypatch, becomes):
    real = folders.listed

    def listed(folder, prefix):
        found = real(folder, prefix)
        for name, target in (("mine", "../outside/kept"), ("deep", "../outside")):
            (work / name).rename(tmp_path / name)
            if becomes != "nothing":
                (work / name).symlink_to(target) if becomes == "link" else os.mkfifo(work / name)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(folders, "listed", listed)
        archive = packed(work)
    unpacked(archive, tmp_path / "copy")
    assert everything(tmp_path / "copy") == {}


def test_packing_stops_at_max_size(work):
    os.truncate(work / "mine", 2**36)
    with pytest.raises(TooLarge, match=r"workspaces\.max_size, 1,024 MB, on reaching 'mine'"):
        packed(work)


def test_tar_reads_ours_and_we_read_its(work, tmp_path):
    write(work, {"long/" * 30 + "name": "x"})
    (work / "link").symlink_to("far/" * 40)
    (work / "same").hardlink_to(work / "mine")
    for path in everything(work):
        os.utime(work / path, (9, 9), follow_symlinks=False)
    (theirs := tmp_path / "theirs").mkdir()
    plain = zstandard.ZstdDecompressor().stream_reader(packed(work)).read()
    assert subprocess.run(["tar", "-xpf-"], cwd=theirs, input=plain, capture_output=True).stderr == b""
    plain = subprocess.check_output(["tar", "-cf-", "."], cwd=theirs)
    unpacked(zstandard.compress(plain), tmp_path / "ours")
    assert everything(tmp_path / "ours") == everything(work)


def test_a_folder_of_any_depth_can_be_removed(work):
    folder = os.open(work, os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("deeper", dir_fd=folder)
        os.fchmod(folder, 0o500)
        folder, above = os.open("deeper", os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.symlink(work.with_name("outside"), "link", dir_fd=folder)
    os.close(folder)
    try:
        with pytest.raises(TreeError, match="nested more than 200 deep"):
            packed(work)
    finally:
        folders.remove(work)  # pytest could not.
    assert everything(work.parent).keys() == {"outside", "outside/kept"}

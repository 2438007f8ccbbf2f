"""Which workers count as seeing one disk, from the mounts of real kinds of host."""

from pathlib import Path

import pytest

from reprieve_workers.runtime import disks

ROOT = "1 0 8:1 / / rw - ext4 /dev/sda1 rw"


def container(number, *mounts):
    top = f"1 0 0:{number} / / rw - overlay overlay rw,lowerdir=/image,upperdir=/layers/{number},workdir=/w"
    return [top, *mounts]


def volume(name, at="/work"):
    return f"2 1 8:1 /volumes/{name} {at} rw shared:1 - ext4 /dev/sda1 rw"


def nfs(source, kind="nfs4", options="vers=4.2"):
    return [ROOT, f"2 1 0:50 / /work rw - {kind} {source} rw,{options}"]


@pytest.fixture
def disk_of(monkeypatch, tmp_path):
    def disk_of(mounts, boot="first", shared=(), hostname="one"):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
        monkeypatch.setattr(disks, "_kernel_says", lambda _: "\n".join(mounts))
        monkeypatch.setattr(disks, "_boot", lambda: boot)
        monkeypatch.setattr(disks.socket, "gethostname", lambda: hostname)
        monkeypatch.setattr(disks.os, "statvfs", lambda _: type("Facts", (), {"f_fsid": 7}))
        disks._former_name.cache_clear()
        found = disks.Disks([Path("/work")], list(map(Path, shared)))
        assert found.names[found.holding("/work/my app").name]
        return found.holding("/work/my app")

    return disk_of


SAME = {
    "containers with one volume": (container(41, volume("a")), container(42, volume("a")), "first"),
    "a host and its container": (
        [ROOT],
        container(41, "2 1 8:1 /work /work rw - ext4 /dev/sda1 rw"),
        "first",
    ),
    "machines with one export": (nfs("files:/work"), nfs("files:/work"), "other"),
}
APART = {
    "containers with their own volumes": (container(41, volume("a")), container(42, volume("b")), "first"),
    "containers of one image": (container(41), container(42), "first"),
    "copies of one machine": ([ROOT], [ROOT], "other"),
    "two exports": (nfs("files:/a"), nfs("files:/b"), "other"),
    "two file systems of one Ceph cluster": (
        *(nfs("10.0.0.1:6789:/", "ceph", f"name=admin,mds_namespace={name}") for name in "ab"),
        "other",
    ),
    "two users' homes on one share": (
        *(nfs("//files/homes", "cifs", f"username={u}") for u in "ab"),
        "other",
    ),
    "exports behind tunnels": (nfs("127.0.0.1:/"), nfs("127.0.0.1:/"), "other"),
    "a mount at the workspace": ([ROOT], [ROOT, volume("a", r"/work/my\040app")], "first"),
    "a mount that hides another": (
        [ROOT, volume("a", r"/work/my\040app")],
        [ROOT, volume("a", r"/work/my\040app"), "3 1 0:60 / /work rw - tmpfs tmpfs rw"],
        "first",
    ),
}


@pytest.mark.parametrize("case", [*SAME, *APART])
def test_two_workers(disk_of, case):
    one, other, boot = (SAME | APART)[case]
    assert (disk_of(one).name == disk_of(other, boot).name) == (case in SAME)


def test_the_operator_may_say_that_a_folder_is_shared(disk_of):
    assert disk_of([ROOT], shared=["/work"]) == disk_of(nfs("127.0.0.1:/"), "other", shared=["/work"])


def test_a_machine_remembers_its_disks_name_across_a_restart_and_a_copy_does_not(disk_of):
    before = disk_of([ROOT])
    assert [disk_of([ROOT], "second").former for _ in range(2)] == [before.name] * 2
    assert disk_of([ROOT], "third", hostname="copy").former is None

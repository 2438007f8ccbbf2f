"""A copy refers to itself, and not to its original."""

import io
import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.trees.support import committed, everything, git, packed, patch_of, unpacked, write

FINDER = """
import sys, importlib.util
class Finder:
    def find_spec(name, *_):
        if name == "hooked":
            return importlib.util.spec_from_file_location(name, "{}/flat/hooked.py")
sys.meta_path.append(Finder)
"""


def with_environment(folder):
    """Installed in both ways that setuptools has: as a path, and as an import hook."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    packages = next(folder.glob(".venv/lib/*/site-packages"))
    write(packages, {"__editable__.a.pth": f"{folder}/src\nimport __editable___a_finder\n"})
    write(packages, {"__editable___a_finder.py": FINDER.format(folder)})
    script = f"#!{folder}/.venv/bin/python\nimport sys, plain, hooked\n"
    script += "print(sys.prefix, plain.__file__, hooked.__file__)"
    write(folder, {"src/plain.py": "", "flat/hooked.py": "", ".venv/bin/where": script})
    (folder / ".venv/bin/where").chmod(0o555)
    return folder


def places(folder):
    command = ["bash", "-c", ". .venv/bin/activate && where"]
    return subprocess.check_output(command, cwd=folder, env={"PATH": os.environ["PATH"]}, text=True).split()


@pytest.mark.parametrize(("owned", "name"), [(True, "bbbb"), (True, "b"), (False, "longer"), (False, "bbbb")])
def test_a_copy_with_an_editable_install_runs_its_own_code(tmp_path, owned, name):
    parent, fork = with_environment(tmp_path / "aaaa"), tmp_path / name
    assert places(parent)[2] == f"{parent}/flat/hooked.py"  # This also leaves bytecode.
    unpacked(packed(parent, owned=owned), fork, baseline=tmp_path / "side/source")
    assert patch_of(fork, tmp_path / "side/source") == b""
    assert places(fork) == [f"{fork}/.venv", f"{fork}/src/plain.py", f"{fork}/flat/hooked.py"]


def test_a_fork_has_its_own_links_and_shell_and_spoils_no_checksum(tmp_path):
    parent, fork = tmp_path / "aaaa", tmp_path / "bbbb"
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("a", str(parent))
    kept = {"a.zip": zipped.getvalue(), "cache/" + "0a" * 32: str(parent), f"named{parent}/a": ""}
    committed(parent, kept | {"large": "x" * (2**20 - 5) + str(parent)})
    git(write(parent, {"loose": str(parent)}), "-c", "core.compression=0", "add", "loose")
    git(parent, "worktree", "add", "-q", "tree")
    write(parent, {".git/lfs/objects/a": str(parent)})
    (parent / "link").symlink_to(parent / "loose")
    shell = {"cwd": f"{parent}/tree", "env:A": [f"{parent}:", ["KEY", 0, 1], "\udce9"], "env:B": None}

    state = unpacked(packed(parent, owned=True, shell={k: json.dumps(v) for k, v in shell.items()}), fork)
    moved = {"cwd": f"{fork}/tree", "env:A": [f"{fork}:", ["KEY", 0, 1], "\udce9"], "env:B": None}
    assert {field: json.loads(value) for field, value in state.items()} == moved
    assert (fork / "link").readlink() == fork / "loose"
    assert (fork / "large").read_text().endswith(str(fork))
    before, after = everything(parent), everything(fork)
    assert all(before[path] == after[path] for path in [*kept, ".git/index", ".git/lfs/objects/a"])
    assert all(before[path][:2] == after[path][:2] for path in before)
    git(fork, "fsck", "--strict")
    assert git(fork / "tree", "rev-parse", "--git-common-dir").decode() == f"{fork}/.git\n"


def test_an_uploaded_folders_own_files_keep_its_path(tmp_path):
    local, work = tmp_path / "my app", tmp_path / "own"
    same = {"notes": str(local), "bin/run": str(local), "v/bin/other": f"{local}-old {local}2 /usr{local}"}
    write(local, same | {"v/pyvenv.cfg": "", "v/bin/run": f"#!{local}/v/bin/python"})
    write(local, {(record := "v/site-packages/a.dist-info/direct_url.json"): local.as_uri()})
    unpacked(packed(local), work)
    assert (work / record).read_text() == work.as_uri()
    assert {name: (work / name).read_text() for name in same} == same
    assert (work / "v/bin/run").read_text() == f"#!{work}/v/bin/python"


def test_a_patch_to_a_relocated_file_applies_to_the_source(tmp_path):
    parent, fork = tmp_path / "aaaa", tmp_path / "bbbb"
    write(parent, {"config": f"root={parent}\n"})
    unpacked(packed(parent, owned=True), fork, baseline=tmp_path / "side/source")
    write(fork, {"config": (fork / "config").read_text() + "more\n"})
    git(parent, "apply", input=patch_of(fork, tmp_path / "side/source"))
    assert (parent / "config").read_text() == f"root={fork}\nmore\n"


def test_an_uploaded_worktree_does_not_share_the_originals_branch(tmp_path):
    git(committed(tmp_path / "main", {"a": ""}), "worktree", "add", "-q", "../tree")
    git(tmp_path / "main", "worktree", "add", "-q", "inner")
    for name in ("tree", "main"):
        unpacked(packed(tmp_path / name), tmp_path / f"{name}-copy")
    assert everything(tmp_path / "tree-copy").keys() == {"a"}
    assert (tmp_path / "main-copy/inner/.git").read_text().startswith(f"gitdir: {tmp_path}/main-copy/")

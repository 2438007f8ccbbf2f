"""A link that appears after a path was checked. The tests put it there at just that moment."""

import os
import subprocess
import sys

import pytest

from reprieve_workers.executors.lsp.sources import read_source
from reprieve_workers.processes.confinement import READ, WRITE, confine, make_ruleset
from reprieve_workers.tools.authoring.context import ToolError

SWAPPING = """
import os, sys
from pathlib import Path
from reprieve_scheduler.settings.sections import ToolSettings
from reprieve_workers.executors.python.confined import Confiner
from reprieve_workers.processes.confinement import READ, WRITE
from reprieve_workers.tools.common import paths
from reprieve_workers.tools.files import editing, reading
from reprieve_workers.tools.authoring.context import BuiltInContext

workspace, outside, mode = sys.argv[1:]
context = BuiltInContext(Path(workspace), "run", None, ToolSettings(output_chars=1000, web={}))
folder, check = Path(workspace, "folder"), paths.confine

def check_then_swap(context, path, to_read=False):
    if folder.is_symlink():  # A tool may check more than once.
        folder.unlink()
        folder.mkdir()
    real = check(context, path, to_read)
    folder.rmdir()
    folder.symlink_to(outside)
    return real

paths.confine = editing.confine = check_then_swap
confiner = Confiner([("/usr", READ), ("/proc", READ)], [(os.path.realpath(sys.base_prefix), READ)], True)
for tool in (
    lambda: reading.read_file(context, "folder/diary"),
    lambda: editing.write_file(context, "folder/new", "text"),
):
    folder.mkdir()
    try:
        confiner.call(tool, [(workspace, WRITE)], {}, workspace) if mode == "confined" else tool()
    except Exception as error:
        print(error)
    folder.unlink()
"""


@pytest.fixture
def folders(tmp_path):
    ours, theirs = tmp_path.resolve() / "ours", tmp_path.resolve() / "theirs"
    ours.mkdir(), theirs.mkdir()
    (theirs / "diary").write_text("private")
    return ours, theirs


def test_file_tools(folders):
    def attempt(mode):
        return subprocess.check_output([sys.executable, "-c", SWAPPING, *folders, mode], text=True)

    said = attempt("confined")
    assert said.count("Permission denied") == 2 and "private" not in said
    assert not (folders[1] / "new").exists()
    assert "private" in attempt("free")  # The swap does get past the check on paths.
    assert (folders[1] / "new").exists()


def test_what_the_worker_reads_for_a_language_server(folders):
    ours, theirs = folders
    (ours / "folder").symlink_to(theirs)
    (ours / "file").symlink_to(theirs / "diary")
    for path in (ours / "folder" / "diary", ours / "file"):
        with pytest.raises(ToolError, match="cannot be read"):
            read_source(path)


def test_a_workspace_that_became_a_link_gets_no_rights(folders):
    ours, theirs = folders
    ours.rmdir()
    ours.symlink_to(theirs)

    def cat(workspace):
        system = [(os.path.realpath(path), READ) for path in ("/usr", "/lib", "/lib64", "/bin")]
        ruleset = make_ruleset([*system, (str(workspace), WRITE)])
        try:
            command = ["/bin/cat", workspace / "diary"]
            return subprocess.run(command, preexec_fn=lambda: confine(ruleset, True), capture_output=True)
        finally:
            os.close(ruleset)

    assert cat(theirs).stdout == b"private"
    assert b"Permission denied" in cat(ours).stderr

import errno
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reprieve_workers.tools.authoring.context import Refusal, ToolError
from reprieve_workers.tools.common.locks import locked
from reprieve_workers.tools.files.editing import NewFile, multi_file_write, write_file
from tests.support.cluster import until

BATCH = [NewFile(path=path, content="new") for path in ("a", "made/for/b", "c")]


def test_writing_makes_directories_and_leaves_nothing_else(output, tree):
    output("write_file", path="-d/new", content="é\r\n")
    assert tree() == {"-d": None, "-d/new": "é\r\n".encode()}


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc\n\xff", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\nc\n\xff"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"f(.*)\n", "(.*)", r"\1\g<0>", b"f\\1\\g<0>\n"),
    ],
)
def test_an_edit_changes_no_other_byte(files, output, tree, before, old, new, after):
    files({"f": before})
    output("edit_file", path="f", old=old, new=new)
    assert tree() == {"f": after}


@pytest.mark.parametrize(
    ("tool", "args"), [("edit_file", {"old": "a", "new": "b"}), ("write_file", {"content": "b"})]
)
def test_mode_and_link_are_kept_and_the_time_moves(tmp_path, files, output, tool, args):
    files({"bin/script": "a"})
    script, link = tmp_path / "bin/script", tmp_path / "link"
    script.chmod(0o751)
    os.utime(script, (0, 0))
    link.symlink_to("bin/script")
    output(tool, path="link", **args)
    assert link.is_symlink()
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("b", 0o751)
    assert script.stat().st_mtime > 0


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        ("absent", "not found"),
        ("twice", "more than once in f, first at lines 1 and 3"),
        ("aa", "more than once"),
    ],
)
def test_an_unclear_edit_says_why_and_changes_nothing(files, error, tree, old, cause):
    files({"f": "twice\naaa\ntwice\n"})
    assert cause in error("edit_file", path="f", old=old, new="x")
    assert tree() == {"f": b"twice\naaa\ntwice\n"}


def test_replace_all(files, output, tree):
    files({"f": "a a a"})
    assert "3 places" in output("edit_file", path="f", old="a", new="aa", replace_all=True)
    assert tree() == {"f": b"aa aa aa"}


def test_edits_apply_in_order_across_files_and_their_aliases(files, output, tree):
    files({"f": "1", "g": "1"})
    edits = [{"old": "1", "new": "2"}, {"path": "./f", "old": "2", "new": "3"}]
    output("multi_edit_file", path="f", edits=[*edits, {"path": "g", "old": "1", "new": "4"}])
    assert tree() == {"f": b"3", "g": b"4"}


def test_one_bad_edit_stops_them_all(files, error, tree):
    files({"f": "1", "g": "1"})
    edits = [{"path": "f", "old": "1", "new": "2"}, {"path": "g", "old": "9", "new": "2"}]
    assert "edit 2: `old` was not found in g" in error("multi_edit_file", edits=edits)
    assert "edit 1 names no file" in error("multi_edit_file", edits=[{"old": "1", "new": "2"}])
    assert tree() == {"f": b"1", "g": b"1"}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("sub", "a directory"),
        ("fresh/", "a directory"),
        ("new", "a directory"),
        ("a/below", "it is a file"),
        ("./a", "same file"),
        ("pipe", "not a regular file"),
        ("n" * 300, "too long"),
    ],
)
def test_one_bad_file_stops_them_all(tmp_path, files, error, tree, path, cause):
    files({"a": "old", "sub/x": ""})
    os.mkfifo(tmp_path / "pipe")
    before = tree()
    batch = [{"path": name, "content": "new"} for name in ("a", "new/b", path)]
    assert cause in error("multi_file_write", files=batch)
    assert tree() == before


def test_a_read_only_file_is_not_replaced(context, files, tree, monkeypatch):
    files({"a": "old"})
    monkeypatch.setattr(os, "access", lambda *_: False)  # Modes do not stop root, who may run the tests.
    with pytest.raises(ToolError, match="read-only"):
        write_file(context, "a", "new")
    assert tree() == {"a": b"old"}


def test_a_failed_rename_undoes_the_earlier_ones(context, files, tree, monkeypatch):
    files({"a": "old", "c": "old"})
    replace = Path.replace

    def fail_for_c(source, target):
        if target.name == "c":
            raise OSError(errno.EIO, "Input/output error")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_for_c)
    with pytest.raises(ToolError, match="cannot write c: Input/output error"):
        multi_file_write(context, BATCH)
    assert tree() == {"a": b"old", "c": b"old"}


def test_cancelled_while_writing_changes_nothing(context, files, tree, monkeypatch):
    files({"a": "old", "c": "old"})
    monkeypatch.setattr(os, "fsync", lambda _: context.cancelled.set())
    with pytest.raises(ToolError, match="stopped"):
        multi_file_write(context, BATCH)
    assert tree() == {"a": b"old", "c": b"old"}


def test_cancelled_while_renaming_changes_everything(context, files, tree, monkeypatch):
    files({"a": "old", "c": "old"})
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (context.cancelled.set(), replace(*paths)))
    multi_file_write(context, BATCH)
    assert tree() == {"a": b"new", "c": b"new", "made/for/b": b"new", "made": None, "made/for": None}


def test_cancelled_while_waiting_for_another_writer(run, context, tmp_path, files, tree):
    files({"a": "old"})
    with locked(context, [tmp_path]):
        job = run.call("multi_file_write", {"files": [file.model_dump() for file in BATCH]}, background=True)
        until((tmp_path / "made/for").exists)
        run.cancel(job.id)
        assert run.wait(job.id, 30).status == "cancelled"
    assert tree() == {"a": b"old"}


def test_edits_from_two_workers_at_once_all_land(cluster, tmp_path, files, tree):
    stack = cluster()
    for worker in [stack.worker("edit", slots=2, wait=False) for _ in range(2)]:
        worker.until_logged("is ready")
    padding = "." * 2**20
    files({"f": "".join(f"<{number}>" for number in range(20)) + padding})
    edits = [{"path": "f", "old": f"<{number}>", "new": f"[{number}]"} for number in range(20)]
    with stack.client().start_run(tmp_path) as run, ThreadPoolExecutor(20) as threads:
        outcomes = list(threads.map(lambda edit: run.call("edit_file", edit, soft=30), edits))
    assert {outcome.status for outcome in outcomes} == {"succeeded"}
    assert len({outcome.worker for outcome in outcomes}) == 2
    assert tree() == {"f": ("".join(f"[{number}]" for number in range(20)) + padding).encode()}


@pytest.mark.parametrize(
    ("content", "old", "new", "cause"),
    [
        ("Größe\nfoot".encode("cp1252"), "foot", "Fuß", "not UTF-8 (byte 0xF6 on line 1)"),
        ("Größe".encode("cp1252"), "Gr\ufffd\ufffde", "size", "not UTF-8"),
        ("a".encode("utf-16"), "a", "bc", "is UTF-16"),
    ],
)
def test_an_edit_never_mixes_encodings(files, error, tree, content, old, new, cause):
    files({"f": content})
    assert cause in error("edit_file", path="f", old=old, new=new)
    assert tree() == {"f": content}


@pytest.mark.parametrize(
    ("old", "excerpt", "difference"),
    [
        (
            "def f():\n    total = 1",
            "2\tdef f():\n3\t\ttotal = 1 \n",
            r"3 differs only in whitespace: it is '\t",
        ),
        (
            "total = 1\n\treturn",
            "3\t\ttotal = 1 \n4\t\treturn “total”\n",
            "Line 3 differs only in whitespace",
        ),
        ("total  = 1", "3\t\ttotal = 1 \n", "Line 3 differs only in whitespace"),
        ('\treturn "total"', "4\t\treturn “total”\n", "Line 4 differs: "),
        ("2\tdef f():", "2\tdef f():\n", "Line 2 differs: "),
    ],
)
def test_a_near_miss_is_shown_and_not_applied(run, files, tree, old, excerpt, difference):
    content = "import os\r\ndef f():\r\n\ttotal = 1 \r\n\treturn “total”\r\n".encode()
    files({"f": content})
    outcome = run.call("edit_file", {"path": "f", "old": old, "new": "x"})
    assert outcome.output == f"The nearest text in f:\n{excerpt}" and difference in outcome.error
    assert tree() == {"f": content}


def test_an_edit_that_changes_nothing_says_so(tmp_path, files, output):
    files({"f": "a\r\nb\r\n", "g": "a"})
    os.utime(tmp_path / "f", (0, 0))
    for old, new in [("a", "a"), ("a\nb", "a\r\nb")]:
        said = output("edit_file", path="f", old=old, new=new)
        assert "Nothing changed in f" in said and "Edited" not in said
    edits = [{"path": "f", "old": "a", "new": "a"}, {"path": "g", "old": "a", "new": "b"}]
    first, second = output("multi_edit_file", edits=edits).splitlines()
    assert first.startswith("edit 1: Nothing changed in f") and second == "Edited g at line 1."
    there_and_back = [{"old": "a", "new": "x"}, {"old": "x", "new": "a"}]
    assert "nothing changed in f" in output("multi_edit_file", path="f", edits=there_and_back)
    assert (tmp_path / "f").stat().st_mtime == 0


@pytest.mark.parametrize("path", ["~/.config/x", "~someone/x", "$HOME/x", "${TMPDIR}/x", "file:///x"])
def test_a_path_that_only_a_shell_would_understand_makes_no_folder(
    context, tree, tmp_path_factory, monkeypatch, path
):
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    with pytest.raises(Refusal, match=re.escape(path)):
        write_file(context, path, "x")
    assert tree() == {} and not any(home.iterdir())


@pytest.mark.parametrize("path", ["./~/x", "~$draft.docx", "$id/route.ts", "./$HOME/x", "a/~"])
def test_a_name_that_only_looks_like_one_is_written(output, tmp_path, path):
    output("write_file", path=path, content="x")
    assert (tmp_path / path).read_text() == "x"


def test_a_path_from_home_may_lead_into_the_workspace(context, tmp_path, tree, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path.parent))
    write_file(context, f"~/{tmp_path.name}/f", "x")
    assert tree() == {"f": b"x"}

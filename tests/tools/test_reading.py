import base64
import io
import os
import random
import sys
import tracemalloc

import pytest
from PIL import Image

from reprieve_workers.tools.files.reading import read_file
from tests.support.pictures import picture


def test_a_short_file_is_shown_as_it_is(files, output):
    files({"-n": "één\n\ttwo", "empty": ""})
    assert output("read_file", path="-n") == "één\n\ttwo"
    assert output("read_file", path="empty") == ""


def test_pages_add_up_to_the_file(files, pages):
    text = "".join(f"line {number} é\n" for number in range(4000))
    files({"long": text})
    found = pages("read_file", path="long")
    assert len(found) > 2
    assert "".join(found) == text


def test_a_giant_line_is_paged_between_characters(files, pages):
    files({"long": "first\n" + "€" * 20_000 + "\nlast\n"})
    first, *middle, last = pages("read_file", path="long")
    assert first == "first\n"
    assert "".join(page.removesuffix("\n") for page in middle) + last == "€" * 20_000 + "\nlast\n"


def test_a_range_of_numbered_lines(files, output):
    files({"long": "".join(f"{number}\n" for number in range(1, 400_001))})
    shown = output("read_file", path="long", start_line=300_000, limit=2, numbered=True)
    assert shown.startswith("300000\t300000\n300001\t300001\n[More follows")
    assert output("read_file", path="long", start_line=400_000, limit=1) == "400000\n"


def test_control_characters_and_bad_bytes_hide_nothing(files, output):
    files({"odd": b"a\r\nb\rc\x1b[31m caf\xe9\n"})
    assert (
        output("read_file", path="odd")
        == "a\nb␍c␛[31m caf\ufffd\n[Bytes that are not UTF-8 are shown as \ufffd.]\n"
    )
    assert "not UTF-8" in output("multi_file_read", paths=["odd"])
    files({"sound": "\ufffd"})
    assert output("read_file", path="sound") == "\ufffd"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"path": "absent"}, "absent does not exist"),
        ({"path": "."}, "is a directory"),
        ({"path": "pipe"}, "neither a regular file"),
        ({"path": "binary"}, "NUL bytes"),
        ({"path": "a\0b"}, "NUL character"),
        ({"path": "text", "start_line": 2}, "ends before start_line=2"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, files, error, args, cause):
    files({"binary": b"\x89PNG\0", "text": "one\n"})
    os.mkfifo(tmp_path / "pipe")
    assert cause in error("read_file", **args)


@pytest.mark.parametrize("args", [{}, {"skip_bytes": 2**29}, {"start_line": 2}])
def test_a_page_of_a_gigabyte_line_takes_little_memory_and_no_process(context, capsys, monkeypatch, args):
    with (context.workspace / "huge").open("wb") as file:
        file.write(b"x" * 2**20)
        file.seek(2**30)
        file.write(b"\nend\n")
    monkeypatch.delattr(sys.modules["subprocess"], "Popen")
    tracemalloc.start()
    try:
        read_file(context, "huge", **args)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * 2**20
    assert 0 < len(capsys.readouterr().out) <= 16_000


def test_several_files_share_a_page(run, files):
    files({"big": "0123456789\n" * 5000, "small": "tiny", "wide": "y" * 50_000})
    outcome = run.call("multi_file_read", {"paths": ["big", "small", "wide"]})
    assert (outcome.status, outcome.omitted) == ("succeeded", 0)
    assert len(outcome.output) > 15_000
    assert "==> small <==\ntiny\n==> wide" in outcome.output
    assert f"start_line={outcome.output.count('0123456789') + 1}.]" in outcome.output
    assert (
        f"start_line=1, skip_bytes={outcome.output.partition('wide')[2].partition('[More')[0].count('y')}.]"
        in outcome.output
    )


def test_one_missing_file_does_not_hide_the_others(run, files):
    files({"here": "text\n"})
    outcome = run.call("multi_file_read", {"paths": ["gone", "here"]})
    assert (outcome.status, outcome.output) == ("failed", "==> here <==\ntext\n")
    assert "gone does not exist" in outcome.error


def test_a_listing_marks_directories_and_links(tmp_path, files, output, error):
    assert output("list_directory") == "[Empty.]\n"
    files({"sub/a": "", ".hidden": "", "two\nlines": ""})
    (tmp_path / "link").symlink_to("nowhere")
    assert output("list_directory", path=".") == ".hidden\nlink -> nowhere\nsub/\ntwo␊lines\n"
    assert "is a file" in error("list_directory", path=".hidden")


def test_a_long_listing_is_paged(files, pages):
    names = [f"{number:0100}" for number in range(400)]
    files(dict.fromkeys(names, ""))
    assert "".join(pages("list_directory")).split() == names


@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-32"])
def test_a_byte_order_mark_names_the_encoding(files, error, encoding):
    files({"f": "日本".encode(encoding)})
    assert f"f is {encoding}" in error("read_file", path="f")


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("shots/9.41 AM.txt", "mean shots/9.41\u202fAM.txt (it has U+202F NARROW NO-BREAK SPACE)?"),
        ("Shot/readme.md", "mean shots/README.md?"),
        ("README.md", "looked for WORKSPACE/README.md. Paths start from the workspace"),
        ("link", "is a link to WORKSPACE/gone, which does not exist"),
    ],
)
def test_a_missing_path_says_where_it_looked_and_what_is_near(tmp_path, files, error, path, advice):
    files({"shots/9.41\u202fAM.txt": "", "shots/9.42 AM.txt": "", "shots/README.md": ""})
    (tmp_path / "link").symlink_to("gone")
    assert advice.replace("WORKSPACE", str(tmp_path)) in error("read_file", path=path)


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp"])
def test_an_image_is_attached_as_what_it_is_whatever_its_name(run, files, kind):
    files({"shot.png": picture(kind)})
    (block,) = run.call("read_file", {"path": "shot.png"}).attachments
    assert (block["mimeType"], base64.b64decode(block["data"])) == (f"image/{kind}", picture(kind))


def test_an_image_that_a_provider_would_reject_is_converted_or_refused(run, files, error):
    files({"tall": picture(size=(90, 9000)), "gif": picture("gif"), "cut": picture(size=(900, 900))[:300]})
    tall = run.call("read_file", {"path": "tall"})
    assert tall.output == "[tall is a PNG image of 90×9000, shown at 20×2000.]\n"
    assert Image.open(io.BytesIO(base64.b64decode(tall.attachments[0]["data"]))).size == (20, 2000)
    assert run.call("read_file", {"path": "gif"}).attachments[0]["mimeType"] == "image/png"
    assert "cannot be read as an image" in error("read_file", path="cut")
    assert "use read_file" in error("multi_file_read", paths=["tall"])


def test_a_heavy_image_is_shrunk(context, monkeypatch):
    monkeypatch.setattr("reprieve_workers.tools.files.images.MAX_BYTES", 5000)
    Image.frombytes("L", (200, 200), random.Random(1).randbytes(40_000)).save(context.workspace / "noise.png")
    read_file(context, "noise.png")
    assert len(base64.b64decode(context.attachments[0]["data"])) <= 5000

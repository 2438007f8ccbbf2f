import base64
import json
import re

import pytest

from tests.support.pictures import picture

CODE = {
    "cell_type": "code",
    "execution_count": 3,
    "id": "sum",
    "metadata": {"tags": ["é"]},
    "outputs": [{"name": "stdout", "output_type": "stream", "text": ["2\n"]}],
    "source": ["1 + 1"],
}
TEXT = {"cell_type": "markdown", "id": "title", "metadata": {}, "source": ["# Old"]}


def notebook(*cells, minor=5, indent=1):
    content = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": minor}
    return json.dumps(content, indent=indent, ensure_ascii=False) + "\n"


@pytest.fixture
def edited(tmp_path, files, output):
    def edit(content, **args):
        files({"n.ipynb": content})
        output("notebook_edit", path="n.ipynb", **args)
        return (tmp_path / "n.ipynb").read_bytes().decode()

    return edit


@pytest.mark.parametrize(("indent", "ending"), [(1, "\n"), (2, "\r\n"), (None, "\n")])
def test_only_the_cell_changes(edited, indent, ending):
    before = notebook(TEXT, CODE, indent=indent).replace("\n", ending)
    assert edited(before, cell="title", source="# New") == before.replace("# Old", "# New")


def test_replacing_code_clears_its_outputs(edited):
    cleared = CODE | {"execution_count": None, "outputs": [], "source": ["a\n", "b"]}
    assert edited(notebook(TEXT, CODE), cell=1, source="a\nb") == notebook(TEXT, cleared)


def test_a_cell_that_stops_being_code_loses_code_fields(edited):
    (cell,) = json.loads(edited(notebook(CODE), cell=0, source="", cell_type="markdown"))["cells"]
    assert set(cell) == set(TEXT)


def test_inserting_and_deleting(edited):
    assert edited(notebook(TEXT, CODE), action="delete", cell=0) == notebook(CODE)
    new, old = json.loads(edited(notebook(TEXT), action="insert", cell="title", source="x"))["cells"]
    assert (set(new), new["source"], old) == (set(CODE), ["x"], TEXT)
    old, new = json.loads(edited(notebook(TEXT, minor=4), action="insert", source="x"))["cells"]
    assert (set(new), old) == (set(CODE) - {"id"}, TEXT)


@pytest.mark.parametrize(
    ("content", "args", "cause"),
    [
        (notebook(TEXT), {"cell": 1, "source": ""}, "there is no cell 1"),
        (notebook(TEXT), {"cell": -1, "source": ""}, "there is no cell -1"),
        (notebook(TEXT), {"cell": "other", "source": ""}, "no cell has the id 'other'"),
        (notebook(TEXT), {"cell": 0}, "`source` is needed"),
        (notebook(TEXT), {"action": "delete"}, "`cell` is needed"),
        ("{", {"cell": 0, "source": ""}, "JSON is invalid"),
        ("[]", {"cell": 0, "source": ""}, "not a notebook"),
    ],
)
def test_bad_input_changes_nothing(files, error, tree, content, args, cause):
    files({"n.ipynb": content})
    assert cause in error("notebook_edit", path="n.ipynb", **args)
    assert tree() == {"n.ipynb": content.encode()}


def plot(data=None):
    image = base64.b64encode(data or picture()).decode()
    return {"output_type": "display_data", "data": {"image/png": image + "\n", "text/plain": "<Figure>"}}


def test_reading_shows_cells_with_trimmed_outputs_and_attaches_images(run, files, output):
    failure = {"output_type": "error", "ename": "KeyError", "traceback": ["\x1b[31mKeyError\x1b[0m", "'a'"]}
    flood = {"output_type": "stream", "text": "x" * 50_000 + "end"}
    files({"n.ipynb": notebook(TEXT, CODE | {"outputs": [plot(), failure, flood, plot(b"junk")]})})
    outcome = run.call("read_file", {"path": "n.ipynb"})
    assert outcome.output.startswith(
        '[cell 0, id "title", markdown]\n# Old\n[cell 1, id "sum", code]\n1 + 1\n'
        "[output: image/png]\n[error]\nKeyError\n'a'\n[output]\nxxx"
    )
    assert "48,003 characters left out" in outcome.output and "xend\n" in outcome.output
    assert "Not attached: the image at line 13" in outcome.output
    assert [base64.b64decode(block["data"]) for block in outcome.attachments] == [picture()]
    assert output("read_file", path="n.ipynb", raw=True).startswith('{\n "cells"')
    assert '[cell 1, id "sum", code]' in output("multi_file_read", paths=["n.ipynb"])


def test_every_image_comes_with_one_page(run, files):
    files({"n.ipynb": notebook(CODE | {"outputs": [plot()] * 6})})
    first = run.call("read_file", {"path": "n.ipynb"})
    following = int(re.search(r"start_line=(\d+)", first.output)[1])
    second = run.call("read_file", {"path": "n.ipynb", "start_line": following})
    assert (len(first.attachments), len(second.attachments)) == (4, 2)


def test_a_broken_notebook_is_shown_as_it_is(files, output):
    files({"n.ipynb": "<<<<<<< HEAD\n"})
    assert output("read_file", path="n.ipynb") == "<<<<<<< HEAD\n"


def test_the_ids_that_are_shown_can_be_edited(files, output, error):
    files({"n.ipynb": notebook(TEXT | {"id": "20481024"}, CODE, CODE)})
    new_id = re.search(r'id "(.*)"', output("notebook_edit", path="n.ipynb", action="insert", source="a"))[1]
    output("notebook_edit", path="n.ipynb", cell=new_id, source="b")
    output("notebook_edit", path="n.ipynb", cell=20481024, source="# New")
    shown = output("read_file", path="n.ipynb")
    assert '"20481024", markdown]\n# New\n' in shown and f'[cell 3, id "{new_id}", code]\nb\n' in shown
    assert "several cells" in error("notebook_edit", path="n.ipynb", cell="sum", source="")


def test_a_line_number_from_grep_is_not_mistaken_for_the_end(files, error):
    files({"n.ipynb": notebook(CODE)})
    assert "raw=true" in error("read_file", path="n.ipynb", start_line=20)

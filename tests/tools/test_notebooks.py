import json

import pytest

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

"""A result is masked after its tool has returned, when half a secret can no longer be recognised."""

import json
import re

import pytest

from reprieve_scheduler.masking import Masker
from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.common.pages import page_chars
from reprieve_workers.tools.common.secrecy import expect_secrets
from reprieve_workers.tools.files.editing import edit_file
from reprieve_workers.tools.files.reading import read_file

SECRETS = {"TOK": "Zq81mW0x, LpT4é B77Hx7kLm29Qw4Rt8"}
SECRET = SECRETS["TOK"]


@pytest.fixture
def masked(capsys):
    """What was printed, masked as a worker would. It must hold no piece of the secret."""

    def take(more=""):
        text = Masker(SECRETS).text(capsys.readouterr().out + more)
        assert not [piece for at in range(len(SECRET) - 5) if (piece := SECRET[at : at + 6]) in text]
        return text

    expect_secrets(SECRETS)
    yield take
    expect_secrets({})


@pytest.mark.parametrize("inside", [1, 7, 15, 32])
def test_a_page_ends_before_a_secret(context, files, masked, inside):
    before = "." * (page_chars(context) - inside)
    files({"f": f"{before}{SECRET} and the rest"})
    read_file(context, "f")
    first, skip = re.fullmatch(r"(.*)\n\[More.*skip_bytes=(\d+)\.\]\n", masked()).groups()
    read_file(context, "f", skip_bytes=int(skip))
    assert first + masked() == f"{before}[secret TOK] and the rest"


def test_the_nearest_text_of_a_failed_edit(context, files, masked):
    files({"f": f"a line that is found as it is\n{'.' * 280}{SECRET}\n"})
    with pytest.raises(ToolError) as failure:
        edit_file(context, "f", "a line that is found as it is\nwrong", "x")
    assert masked(str(failure.value)).count("[secret TOK]") == 2


def test_a_notebooks_long_output(context, files, masked):
    text = "." * 985 + SECRET + "." * 500 + SECRET + "." * 985
    cell = {"cell_type": "code", "source": "", "outputs": [{"text": text}]}
    files({"n.ipynb": json.dumps({"nbformat": 4, "cells": [cell]})})
    read_file(context, "n.ipynb")
    assert "left out" in masked()


def test_a_worker_tells_its_tools_what_it_will_mask(cluster, context, tmp_path, files):
    stack = cluster()
    stack.worker("file", env={"SOME_API_KEY": "Zq81mW0xLpT4vB77Hx7kLm29"})
    files({"f": "." * (page_chars(context) - 10) + "Zq81mW0xLpT4vB77Hx7kLm29"})
    with stack.client().start_run(tmp_path) as run:
        first = run.call("read_file", {"path": "f"}, soft=30).output
        skip = int(re.findall(r"skip_bytes=(\d+)", first)[0])
        second = run.call("read_file", {"path": "f", "skip_bytes": skip}, soft=30).output
    assert "Zq81" not in first and second == "[secret SOME_API_KEY]"

import re

import pytest

from reprieve_scheduler.settings.sections import ToolSettings, WebSettings
from reprieve_workers.tools.authoring.context import BuiltInContext


@pytest.fixture
def context(tmp_path):
    """For calling a tool directly, where a test has to break something inside its process."""
    settings = ToolSettings(output_chars=16_000, web=WebSettings(allow_hosts=("site.test",)))
    return BuiltInContext(tmp_path.resolve(), "run", None, settings)


@pytest.fixture
def output(run):
    """The output of a call that must succeed."""

    def call(tool, **args):
        outcome = run.call(tool, args)
        assert outcome.status == "succeeded", outcome
        return outcome.output

    return call


@pytest.fixture
def error(run):
    """The error of a call that must fail, and without a traceback."""

    def call(tool, **args):
        outcome = run.call(tool, args)
        assert outcome.status == "failed", outcome
        assert "Traceback" not in outcome.output
        return outcome.error

    return call


@pytest.fixture
def pages(run):
    """Every page of a call, got by doing what each page's last line says."""

    def call(tool, **args):
        found, position = [], {}
        while True:
            outcome = run.call(tool, args | position)
            assert (outcome.status, outcome.omitted) == ("succeeded", 0), outcome
            note = re.search(r"^\[.*ontinue with (.*)\.\]\n\Z", outcome.output, re.MULTILINE)
            if not note:
                return [*found, outcome.output]
            found.append(outcome.output[: note.start()])
            position = {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", note[1])}

    return call


@pytest.fixture
def files(tmp_path):
    def create(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return create


@pytest.fixture
def tree(tmp_path):
    """Everything in the workspace: a file's bytes, or None for a directory."""
    return lambda: {
        str(path.relative_to(tmp_path)): path.read_bytes() if path.is_file() else None
        for path in tmp_path.rglob("*")
    }

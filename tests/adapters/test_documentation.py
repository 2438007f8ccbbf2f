"""The examples of docs/frameworks.md, with a scripted model in place of the real one."""

import re

import pytest

from tests.adapters.frameworks import FRAMEWORKS
from tests.adapters.scripts import Say, Script, use
from tests.support.cluster import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=[*FRAMEWORKS, "own_loop"])
def test_an_example_runs(example, shared, monkeypatch, capsys):
    monkeypatch.setenv("REPRIEVE_REDIS_URL", shared.url)
    script = Script(use("shell", command="echo hello"), lambda seen: Say(seen.data))
    models = [each.model(script) for name, each in FRAMEWORKS.items() if f"adapters.{name} " in example]
    exec(re.sub(r'"(openai:)?gpt-[^"]+"', "models[0]", example), {"models": models})
    assert capsys.readouterr().out.splitlines()[-1] == "hello"

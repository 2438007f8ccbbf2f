"""The examples of docs/frameworks.md, with a scripted model in place of the real one."""

import re

import pytest

from tests.adapters.frameworks import FRAMEWORKS
from tests.adapters.scripts import Say, Script, use
from tests.support.cluster import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL)


# Each example's framework, and the name of its tool for commands.
USES = {
    "pydantic_ai": ("pydantic_ai", "shell"),
    "workspace": ("pydantic_ai", "shell"),
    "openai_agents": ("openai_agents", "shell"),
    "langchain": ("langchain", "shell"),
    "deepagents": ("langchain", "execute"),
    "own_loop": ("langchain", "shell"),
}


@pytest.mark.parametrize(("example", "uses"), list(zip(EXAMPLES, USES.values(), strict=True)), ids=USES)
def test_an_example_runs(example, uses, shared, monkeypatch, capsys):
    monkeypatch.setenv("REPRIEVE_REDIS_URL", shared.url)
    framework, tool = uses
    script = Script(use(tool, command="echo hello"), lambda seen: Say(seen.data))
    exec(re.sub(r'"(openai:)?gpt-[^"]+"', "model", example), {"model": FRAMEWORKS[framework].model(script)})
    assert "hello" in capsys.readouterr().out.splitlines()

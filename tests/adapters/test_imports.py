"""The frameworks are extras."""

import importlib
import subprocess
import sys

import pytest

IMPORT_THE_CORE = """
import importlib, pkgutil, sys
for package in ("reprieve", "reprieve_workers", "reprieve_scheduler", "reprieve_policies"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith("__main__") and not module.name.startswith("reprieve.adapters."):
            importlib.import_module(module.name)
print(*{name.partition(".")[0] for name in sys.modules})
"""


def test_the_core_imports_no_framework():
    loaded = set(subprocess.check_output([sys.executable, "-c", IMPORT_THE_CORE], text=True).split())
    assert "celery" in loaded
    assert not loaded & {"pydantic_ai", "agents", "openai", "langchain", "langchain_core", "langgraph"}


@pytest.mark.parametrize(
    ("adapter", "framework", "extra"),
    [
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("openai_agents", "agents", "openai-agents"),
        ("langchain", "langchain.agents.middleware", "langchain"),
        ("deepagents", "deepagents.backends", "deepagents"),
    ],
)
def test_an_adapter_without_its_extra_names_the_fix(adapter, framework, extra, monkeypatch):
    monkeypatch.delitem(sys.modules, f"reprieve.adapters.{adapter}", raising=False)
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]' in a clone"):
        importlib.import_module(f"reprieve.adapters.{adapter}")

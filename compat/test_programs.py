"""Programs that were written for a release run under today's code. The examples come from its own docs."""

import re
import subprocess

import pytest

from compat.versions import FIRST, RELEASE, TODAY, Project
from tests.support.cluster import ROOT, Cluster


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


def examples(language):
    """Each once, though both releases have it. Those for agent frameworks need a model."""
    found = {}
    for commit in (FIRST.parent.name, RELEASE.parent.name):
        for page in git("ls-tree", "--name-only", commit, "README.md", "docs/").split():
            text = git("show", f"{commit}:{page}") if page.endswith(".md") else ""
            for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)):
                if "gpt-" not in code:
                    found.setdefault(code, pytest.param(code, id=f"{commit}-{page}-{number}"))
    return list(found.values())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with Cluster(folder) as store, Project(folder, redis_url=store.url) as project:
        project.worker(TODAY)
        yield project


def test_an_agent_that_uses_each_feature(served):
    served.program(TODAY, "agent")


@pytest.mark.parametrize("code", examples("python"))
def test_python_in_the_docs(served, code):
    done = served.attempt(TODAY / "python", "-c", code)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("text", examples("toml"))
def test_settings_in_the_docs(project, text):
    (project.folder / "reprieve.toml").write_text(text)
    project.program(TODAY, "use_settings", {})

"""langchain-tests' own suite for a sandbox."""

import os
import sys
from pathlib import Path

import pytest
from deepagents.backends import LocalShellBackend
from langchain_tests import integration_tests

from reprieve.adapters.deepagents import ReprieveSandbox

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance"),
]

# They want a write to refuse an existing file, and glob to give folders and relative paths.
CONTRADICT_DEEPAGENTS = [
    "test_write_existing_file_fails",
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """The suite runs `python`, hundreds of times. Outside the virtual environment, it starts sooner."""
    folder = tmp_path_factory.mktemp("bin")
    for name in ("python", "python3"):
        (folder / name).symlink_to(Path(sys.executable).resolve())
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


class TestTheFrameworksSuite(integration_tests.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, client, tmp_path_factory, env):
        with client.start_run(tmp_path_factory.mktemp("sandbox"), env=env) as run:
            cls.sandbox_root_dir = str(run.workspace)
            yield ReprieveSandbox(run)

    @pytest.fixture(autouse=True)
    def _expected_failures(self, request):
        if request.node.originalname in CONTRADICT_DEEPAGENTS:
            reason = "deepagents' own backend fails it too"
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


@pytest.mark.parametrize("check", CONTRADICT_DEEPAGENTS)
def test_the_frameworks_own_backend_fails_it_too(check, tmp_path, env):
    backend = LocalShellBackend(tmp_path, virtual_mode=False, env=env)
    with pytest.raises(AssertionError):
        getattr(TestTheFrameworksSuite(), check)(backend, str(tmp_path))

"""Runs one body of tests against both backends. `--over-http` runs all of the shared stack's over HTTP."""

import pytest

from tests.support.api_server import TOKEN, serve

ON_BOTH = (
    "adapters/test_jobs.py",
    "adapters/test_own_loop.py",
    "budgets/test_endings.py",
    "calls/test_argument_limits.py",
    "calls/test_blocking_client.py",
    "calls/test_interrupt.py::test_the_command_line",
    "calls/test_job_tools.py",
    "calls/test_jobs.py",
    "calls/test_runs.py",
    "calls/test_until.py",
    "mcp_server/test_talking.py",
    "mcp_server/test_tasks.py",
    "adapters/test_deepagents.py::test_a_",
    "trees/test_local_folders.py",
    "workspaces/test_owned.py",
    "programs/test_exec.py",
    "programs/test_transfers.py",
)
ONE_FRAMEWORK = "pydantic_ai"


def pytest_addoption(parser):
    parser.addoption("--over-http", action="store_true", help="clients reach the shared stack by `serve`")


def pytest_configure(config):
    config.addinivalue_line("markers", "redis_only: it looks inside the Redis backend, or needs its rights")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    if "shared" not in metafunc.fixturenames or test.get_closest_marker("redis_only"):
        return
    if metafunc.config.getoption("--over-http"):
        metafunc.parametrize("backend", ["http"], indirect=True)
    elif test.nodeid.removeprefix("tests/").startswith(ON_BOTH):
        metafunc.parametrize("backend", ["redis", "http"], indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_needless(params):
        return params.get("backend") == "http" and params.get("framework") not in (None, ONE_FRAMEWORK)

    if not config.getoption("--over-http"):
        items[:] = [
            item for item in items if not (hasattr(item, "callspec") and is_needless(item.callspec.params))
        ]


@pytest.fixture(scope="session")
def server(shared):
    return serve(shared)


@pytest.fixture(scope="session", autouse=True)
def backend(request):
    """What the shared stack's clients and commands talk to."""
    name = getattr(request, "param", "redis")
    with pytest.MonkeyPatch.context() as patch:
        if name == "http":
            shared, url = request.getfixturevalue("shared"), request.getfixturevalue("server").url
            patch.setattr(shared, "settings", shared.settings | {"url": url, "token": TOKEN})
        yield name

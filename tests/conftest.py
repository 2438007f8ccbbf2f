import gc
import os
import re
import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadScopeScheduling

from tests.support.cluster import Cluster, clean_environment
from tests.support.early_guardian import REAL_GUARDIAN
from tests.support.preloaded import Preloaded

pytest_plugins = ["tests.backends"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """Under `nohup` or a script's `&`, whatever the tests start would inherit these as ignored."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike ignoring, a handler ends at exec.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks load millions of objects. Scanning them for garbage would stall the tests' clients."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


class _BySharedStack(LoadScopeScheduling):
    """Gives a process a whole file, or all the files that share costly servers, so that those start once."""

    TOGETHER = ("adapters/", "api/", "mcp_server/", "operations/test_flower", "tenants/")
    SANDBOX_SITE = re.compile(r"tests/sandbox/.*?((?:root|user)-(?:namespaces|landlock))")

    def _split_scope(self, nodeid):
        if site := self.SANDBOX_SITE.match(nodeid):
            return site[1]
        file = nodeid.removeprefix("tests/").partition("::")[0]
        return next(filter(file.startswith, self.TOGETHER), file)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest units go first, so that no process is left to finish one alone."""
    longest = ("sandbox/", "chaos/", "operations/", "mcp_server/", "adapters/", "api/", "ledger/test_state")
    longest += ("docs/", "infrastructure/", "servers/", "tenants/", "workspaces/", "report/")
    shortest = ("ledger/", "policies/", "processes/", "storage/", "tools/", "trees/")

    def turn(item):
        name = item.nodeid.removeprefix("tests/")
        return 0 if name.startswith(longest) else 2 if name.startswith(shortest) else 1

    items.sort(key=turn)


def pytest_xdist_setupnodes(config):
    """All the processes fork their commands from the same parents, which take seconds to load."""
    config.preloaded = Preloaded(clean_environment())
    config.add_cleanup(config.preloaded.close)


def pytest_configure_node(node):
    node.workerinput["preloaded"] = str(node.config.preloaded.folder)


def pytest_xdist_make_scheduler(config, log):
    return _BySharedStack(config, log)


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_developers_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("REPRIEVE_")]:
            patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _commands_start_as_forks(pytestconfig):
    folder = getattr(pytestconfig, "workerinput", {}).get("preloaded")
    with closing(Preloaded(clean_environment(), folder)) as preloaded, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.cluster.preloaded", preloaded)
        yield


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One Redis and one worker for every test that breaks neither.

    Latency is shared between tests, so limits are learned only up from 30 s and the breaker never opens.
    """
    floors = {
        name: {"soft_floor": 30}
        for name in ("file", "search", "edit", "lsp", "web", "mcp", "git", "browser", "shell", "default")
    }
    with Cluster(
        tmp_path_factory.mktemp("shared"),
        web={"allow_hosts": ["127.0.0.1"]},
        breaker={"failures": 10**6},
        categories=floors,
    ) as cluster:
        cluster.shared_worker = cluster.worker(env=REAL_GUARDIAN)
        yield cluster


@pytest.fixture(scope="session")
def client(shared, backend):
    return shared.client()


@pytest.fixture
def run(client, tmp_path):
    with client.start_run(tmp_path) as run:
        yield run


@pytest.fixture
def cluster(tmp_path_factory):
    """Makes clusters of a test's own, with no worker yet."""
    with ExitStack() as cleanup:
        yield lambda **settings: cleanup.enter_context(
            Cluster(tmp_path_factory.mktemp("cluster"), **settings)
        )

import sys
from copy import copy

import pytest

from reprieve.client.backend import Principal
from tests.support.cluster import ROOT, Cluster

TOKENS = {"blue": "blue-0123456789abcdef", "green": "green-0123456789abcdef"}
GREENS_TOOLS = ["shell", "read_*", "depend", "mcp__notes__remember"]
NOTES = {"command": [sys.executable, str(ROOT / "tests/servers/sample_mcp_server.py")]}


def as_tenant(client, tenant):
    """A client for the holder of a token, as a server has one."""
    confined = copy(client)
    confined.backend = client.backend.acting_for(Principal("token", tenant))
    return confined


@pytest.fixture(scope="package")
def teams(tmp_path_factory):
    """Only the worker knows the tenants, as when a client has nothing but Redis's address.

    It has no sandbox, which would hide a gap in the checks of tenants.
    """
    folder = tmp_path_factory.mktemp("teams")
    for name in ("blue/app", "green", "blue-old", "spare/app"):
        (folder / name).mkdir(parents=True)
    tenants = {
        "blue": {"workspace_roots": ["blue"], "tokens": [TOKENS["blue"]]},
        "green": {"workspace_roots": ["green"], "tools": GREENS_TOOLS, "tokens": [TOKENS["green"]]},
    }
    with Cluster(folder, breaker={"failures": 2}) as cluster:
        cluster.tenants = tenants
        cluster.first_worker = cluster.worker(
            tenants=tenants,
            sandbox={"enabled": False},
            mcp={"notes": NOTES},
            env={"COPIED": f"Bearer {TOKENS['blue']}"},
        )
        yield cluster


@pytest.fixture
async def trusted(teams):
    async with teams.async_client() as client:
        yield client


@pytest.fixture
def blue(trusted):
    return as_tenant(trusted, "blue")


@pytest.fixture
def green(trusted):
    return as_tenant(trusted, "green")

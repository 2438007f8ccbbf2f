"""What a tenant reaches with only a URL and its token."""

import pytest

from reprieve import Client, NotFound, UsageError
from tests.api.conftest import connect, ok
from tests.support.api_server import TOKEN, serve
from tests.support.gates import gated
from tests.tenants.conftest import TOKENS


@pytest.fixture(scope="module")
def served(teams):
    return serve(teams, tenants=teams.tenants)


@pytest.fixture
def far(served):
    with Client(url=served.url, token=TOKENS["blue"]) as client:
        yield client


def test_the_current_folder_counts_only_inside_the_tenants_roots(far, teams, monkeypatch):
    for here, workspace in {"green": "blue", "blue/app": "blue/app"}.items():
        monkeypatch.chdir(teams.folder / here)
        with far.start_run() as run:
            assert (run.workspace, run.tenant) == (str(teams.folder / workspace), "blue")
    with pytest.raises(UsageError, match="leads outside"):
        far.start_run("../../green")
    with pytest.raises(UsageError, match="the token says whose"):
        far.start_run(tenant="green")


def test_a_token_lists_only_the_runs_and_calls_that_it_reaches(far, served, teams):
    with far.start_run() as blues, teams.client().start_run(teams.folder / "blue") as operators:
        jobs = [run.call("shell", gated(), background=True).id for run in (blues, operators)]
        for token, sees in {TOKENS["blue"]: True, TOKENS["green"]: False, TOKEN: False}.items():
            with connect(served, token) as api:
                listed = {each["id"] for path in ("/runs", "/calls") for each in ok(api.get(path))}
            assert listed & {blues.id, operators.id, *jobs} == ({blues.id, jobs[0]} if sees else set())
        with pytest.raises(NotFound):
            far.attach(operators.id)


def test_tenants_that_choose_the_same_key_get_their_own_runs(served):
    for tenant, token in TOKENS.items():
        with connect(served, token) as api:
            first, again = (ok(api.post("/runs", headers={"Idempotency-Key": "1"})) for _ in range(2))
            assert (first["id"], first["tenant"]) == (again["id"], tenant)
            api.delete(f"/runs/{first['id']}")

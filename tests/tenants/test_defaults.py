"""Two tenants, and nothing about roots or the sandbox."""

import json

import pytest

from reprieve import SettingsError, Unreachable, UsageError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.processes import confinement
from reprieve_workers.runtime.toolbox import Toolbox
from tests.support.cluster import Cluster
from tests.tenants.conftest import as_tenant

pytestmark = pytest.mark.anyio

TENANTS = {"blue": {}, "green": {}, "colorsys": {}}
LATE_IMPORT = """
from reprieve import tool

@tool
def whose() -> str:
    import colorsys
    return colorsys.__file__
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Clients run in another folder than the worker, and know nothing of its settings."""
    if confinement.landlock_abi() < confinement.OLDEST_ABI:
        pytest.skip("needs Landlock")
    folder = tmp_path_factory.mktemp("defaults")
    (folder / "late.py").write_text(LATE_IMPORT)
    for name in ("spare/app", "teams/red"):
        (folder / name).mkdir(parents=True)
    tenants = TENANTS | {"red": {"workspace_roots": ["teams/red"]}}
    homes = {"TMPDIR": str(tmp_path_factory.mktemp("homes"))}
    with Cluster(folder, workspace_roots=["."], tool_modules=["late"]) as cluster:
        cluster.worker(tenants=tenants, env=homes)
        yield cluster


@pytest.fixture
async def trusted(site):
    async with site.async_client() as client:
        yield client


@pytest.fixture
def nobody(trusted):
    return as_tenant(trusted, None)


def sh(run, command):
    return run.call("shell", {"command": command}, soft=60)


async def test_each_works_in_the_folder_of_its_name_and_reaches_no_other(site, blue, green):
    async with await blue.start_run() as theirs, await green.start_run() as mine:
        assert (await sh(theirs, "echo hush >diary; pwd")).output == f"{site.folder}/blue\n"
        read = await sh(mine, "cat ../blue/diary")
        assert read.status == "failed" and "hush" not in read.output and "sandbox" in read.output
    for path in ("../blue", ".."):
        with pytest.raises(UsageError, match="outside the workspace_roots of tenant green"):
            await green.start_run(path)


async def test_a_tenants_folder_is_not_imported_as_the_module_of_its_name(site, trusted):
    async with await as_tenant(trusted, "colorsys").start_run() as run:
        assert (await sh(run, "touch __init__.py")).status == "succeeded"
        assert not (await run.call("whose", soft=60)).value.startswith(str(site.folder))


@pytest.mark.parametrize(
    ("path", "problem"),
    [("blue", "leads into"), ("blue/app", "leads into"), ("teams", "holds"), (".", "holds")],
)
async def test_a_token_with_no_tenant_cannot_name_a_tenants_folder(site, nobody, path, problem):
    with pytest.raises(UsageError, match=f"{problem} a tenant's folder"):
        await nobody.start_run(site.folder / path)


async def test_nor_take_over_a_trusted_clients_run_there(site, trusted, nobody):
    async with await trusted.start_run(site.folder / "blue", name="upkeep") as run:
        assert (await sh(run, "true")).status == "succeeded"
        await run.land()
        for attempt in (nobody.attach(run.id), nobody.start_run(site.folder / "spare", resume=run.id)):
            with pytest.raises(UsageError, match="a tenant's folder"):
                await attempt
        with pytest.raises(UsageError):
            await nobody.start_run(site.folder / "spare", name="upkeep")


async def test_nor_be_led_there_by_a_link_that_changes(site, trusted, nobody):
    link = site.folder / "spare/link"
    link.symlink_to("app")
    async with await nobody.start_run(link) as own, await trusted.start_run(link) as operators:
        runs = [own, await own.child(), await nobody.attach(operators.id)]
        assert (await sh(own, "true")).status == "succeeded"
        link.unlink()
        link.symlink_to("../green")
        for run in runs:
            outcome = await sh(run, "true")
            assert outcome.status == "refused" and "leads into a tenant's folder" in outcome.error
            assert "green" not in outcome.error


async def test_nor_work_where_its_server_keeps_the_tenants_tokens(site, nobody, monkeypatch):
    (office := site.folder / "office").mkdir()
    (office / ".env").write_text(f"REPRIEVE_TENANTS__BLUE__TOKENS={'b' * 16}\n")
    monkeypatch.chdir(office)
    with pytest.raises(UsageError, match="holds Reprieve's settings"):
        await nobody.start_run()


async def test_a_server_that_starts_before_any_worker_does_not_guess_a_root(cluster):
    async with cluster().async_client(tenants=TENANTS, workspace_roots=["."]) as client:
        with pytest.raises(Unreachable, match="no worker has started"):
            await as_tenant(client, "blue").start_run()


@pytest.mark.parametrize(
    ("given", "enabled"),
    [
        ({}, False),
        ({"tenants": TENANTS}, True),
        ({"tenants": TENANTS, "sandbox": {"network": False}}, True),
        ({"tenants": TENANTS, "sandbox": {"enabled": False}}, False),
    ],
)
def test_tenants_turn_the_sandbox_on_also_in_a_stacks_workers(given, enabled):
    settings = Settings(**given)
    assert settings.sandbox.enabled == Settings(**json.loads(settings.for_child())).sandbox.enabled == enabled


@pytest.mark.parametrize(
    ("blue", "problem"),
    [
        ("green", "tenants blue .* and green .* overlap"),
        ("green/app", "overlap"),
        (".", "overlap"),
        ("link", "overlap"),
        ("elsewhere", "cannot make .*green.*: make it, or set tenants.green.workspace_roots"),
    ],
)
def test_roots_that_stop_a_worker(tmp_path, monkeypatch, blue, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("green")
    (tmp_path / "green").touch()
    with pytest.raises(SettingsError, match=problem):
        Toolbox(Settings(tenants={"blue": {"workspace_roots": [blue]}, "green": {}}), [])


def test_whoever_never_asked_for_the_sandbox_is_told_why_it_stops_the_worker(site, cluster):
    stack = cluster(tenants=TENANTS, workspace_roots=["."])
    stack.redis.config_set("requirepass", "")
    done = stack.command("worker", redis_url=f"redis://127.0.0.1:{stack.port}", sandbox={"homes": "."})
    assert done.returncode == 2 and "asks for no password" in done.stderr
    assert "Tenants turn the sandbox on" in done.stderr and "`enabled = false` under [sandbox]" in done.stderr

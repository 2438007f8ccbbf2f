import json
import subprocess

import pytest

from reprieve import NotFound, UsageError
from reprieve.toolcalls.calling import reply_to
from reprieve_scheduler.dispatch.listing import open_runs, unfinished_calls
from tests.tenants.conftest import TOKENS, as_tenant

pytestmark = pytest.mark.anyio


async def complaint(work, kind=UsageError):
    with pytest.raises(kind) as raised:
        await work
    return str(raised.value)


async def test_a_name_is_a_tenants_own(teams, trusted, blue, green):
    runs = [await client.start_run(name="nightly") for client in (blue, green, trusted)]
    assert [run.tenant for run in runs] == ["blue", "green", None]
    assert (await trusted.start_run(teams.folder / "blue", name="nightly", tenant="blue")).id == runs[0].id
    await runs[0].close()
    again = [await client.start_run(name="nightly") for client in (blue, green, trusted)]
    assert [new.id == old.id for new, old in zip(again, runs, strict=True)] == [False, True, True]


async def test_anothers_run_is_like_one_that_does_not_exist(trusted, blue, green):
    theirs, nobodys, missing = await blue.start_run(), await trusted.start_run(), "0" * 12
    child = await theirs.child()
    await theirs.land()
    await nobodys.land()
    absent = await complaint(green.attach(missing), NotFound)
    for client, run in [
        (green, theirs),
        (green, child),
        (green, nobodys),
        (as_tenant(trusted, None), theirs),
    ]:
        for attempt in (client.attach(run.id), client.start_run(resume=run.id)):
            assert await complaint(attempt, NotFound) == absent.replace(missing, run.id)
    assert (await blue.attach(child.id)).tenant == "blue"
    assert (await trusted.start_run(resume=theirs.id)).tenant == "blue"


async def test_anothers_job_cannot_be_reached_through_ones_own_run(blue, green):
    async with await blue.start_run() as theirs, await green.start_run() as mine:
        args = {"command": "echo private; read line", "interactive": True}
        job = await theirs.call("shell", args, until="private")
        for method in (mine.get, mine.output, mine.cancel, mine.ack, mine.wait):
            await complaint(method(job.id), NotFound)
        await complaint(mine.send(job.id, "x"), NotFound)
        for tool, more in [
            ("job_output", {}),
            ("job_wait", {}),
            ("job_cancel", {}),
            ("job_send", {"text": "x"}),
        ]:
            reply = await reply_to(mine, tool, {"id": job.id, **more})
            assert reply.is_error and "private" not in reply.text
        assert (await mine.call("shell", args, background=True)).same_as is None
        assert (await theirs.get(job.id)).status == "running"


async def test_listings(trusted, blue, green):
    async with await blue.start_run() as a, await green.start_run() as b, await trusted.start_run() as c:
        for run in (a, b, c):
            await run.call("shell", {"command": "sleep 600"}, background=True)
        for listing in (open_runs, unfinished_calls):
            for scope, seen in [("blue", {"blue"}), ("", {None}), (None, {"blue", "green", None})]:
                assert {
                    each.tenant for each in await listing(trusted.backend.connection.ledger, scope)
                } == seen


async def test_a_token_cannot_name_a_tenant(trusted, green):
    for client in (green, as_tenant(trusted, None)):
        assert "the token says whose" in await complaint(client.start_run(tenant="blue"))
    assert "the token says whose" in await complaint(green.start_run(tenant=""))


async def test_an_unknown_tenant(teams, trusted):
    assert "no tenant 'bleu' (did you mean blue?)" in await complaint(trusted.start_run(tenant="bleu"))
    assert "blue" not in await complaint(as_tenant(trusted, "bleu").start_run())
    async with teams.async_client(tenant="bleu") as client:
        assert "did you mean blue?" in await complaint(client.tools())


async def test_a_tokens_paths_start_from_its_first_root(teams, blue):
    assert (await blue.start_run()).workspace == str(teams.folder / "blue")
    async with await blue.start_run("app") as run:
        assert (await run.call("shell", {"command": "pwd"})).output == f"{teams.folder}/blue/app\n"


@pytest.mark.parametrize("path", ["..", "../green", "app/../../green", "../blue-old", "/", "/\0"])
async def test_a_workspace_outside_the_roots(blue, path):
    assert "outside the workspace_roots of tenant blue" in await complaint(blue.start_run(path))


async def test_a_huge_workspace_is_refused_before_its_links_are_followed(blue):
    assert "over 4,096 characters" in await complaint(blue.start_run("/a" * 10_000))


async def test_the_worker_follows_links_at_every_call(teams, blue):
    link = teams.folder / "blue/link"
    link.symlink_to("app")
    async with await blue.start_run("link") as run:
        assert (await run.call("shell", {"command": "true"})).status == "succeeded"
        link.unlink()
        link.symlink_to("../green")
        for each in (run, await run.child()):
            outcome = await each.call("shell", {"command": "touch planted"})
            assert outcome.status == "refused" and "workspace_roots of tenant blue" in outcome.error
            assert "green" not in outcome.error
    assert not (teams.folder / "green/planted").exists()


async def test_a_tool_that_a_tenant_lacks(teams, blue, green):
    async with await green.start_run() as run:
        for lister in (green, run, await run.child()):
            assert {tool.name for tool in await lister.tools()} == {
                "shell",
                "read_file",
                "depend",
                "mcp__notes__remember",
            }
        outcome = await run.call("write_file", {"path": "x", "content": "x"})
        assert outcome.status == "refused" and "tenant green has no tool 'write_file'" in outcome.error
        assert "write_file" not in (await run.call("write_fil", {})).error
    assert not (teams.folder / "green/x").exists()
    assert "write_file" in {tool.name for tool in await blue.tools()}


async def test_a_breaker_is_a_tenants_own(trusted, blue, green):
    mine, *others = [await client.start_run() for client in (green, blue, trusted)]
    down, up = ({"service": "db", "reachable": reachable} for reachable in (False, True))
    for _ in range(2):
        await mine.call("depend", down)
    for run in others:
        assert (await run.call("depend", up)).status == "succeeded"
    assert "keeps timing out" in (await (await green.start_run()).call("depend", up)).error


async def test_limits_are_learned_apart(teams, blue):
    async with await blue.start_run() as run:
        await run.call("shell", {"command": "uname"})

    def samples(**settings):
        rows = json.loads(teams.command("limits", "--json", **settings).stdout)
        return [row["samples"] for row in rows if row["key"] == "uname"]

    assert (samples(tenant="blue"), samples()) == ([1], [])


async def test_a_tenants_runs_share_an_mcp_server_of_their_own(blue, green):
    async def remember(client, note):
        async with await client.start_run() as run:
            call = await run.call("mcp__notes__remember", {"note": note})
            return (await run.wait(call.id)).output.split()

    assert await remember(blue, "one") == ["one"]
    assert await remember(green, "two") == ["two"]
    assert await remember(blue, "three") == ["one", "three"]


async def test_a_runs_variables_cannot_steer_a_built_in_tool(teams, trusted, blue):
    theirs, mine = teams.folder / "green/repo", teams.folder / "blue/repo"
    for folder, name in ((theirs, "greens"), (mine, "blues")):
        subprocess.run(["git", "init", "-q", "-b", name, folder], check=True)
    env = {"GIT_DIR": str(theirs / ".git")}
    for client, branch in ((trusted, "greens"), (blue, "blues")):
        async with await client.start_run(mine, env=env) as run:
            assert branch in (await run.wait((await run.call("git_status")).id)).output
            assert env["GIT_DIR"] in (await run.call("shell", {"command": "echo $GIT_DIR"})).output


def test_the_setting_and_the_flag(teams):
    folder = teams.folder / "blue"
    started = teams.command("run", "start", "--tenant", "blue", "--json", cwd=folder)
    facts = json.loads(started.stdout)
    assert facts["tenant"] == "blue"
    assert teams.client(tenant="blue").attach(facts["id"]).tenant == "blue"
    with pytest.raises(NotFound):
        teams.client(tenant="green").attach(facts["id"])
    assert teams.client(tenant="blue").start_run(folder).tenant == "blue"


async def test_tokens_reach_neither_redis_nor_tools(teams, blue):
    async with await blue.start_run() as run:
        variables = (await run.call("shell", {"command": "env"})).output
    stored = "".join(file.read_text(errors="replace") for file in teams.folder.glob("appendonly*/*"))
    assert "PATH=" in variables and "tenant_rules" in stored
    assert not any(token in variables + stored + teams.first_worker.log for token in TOKENS.values())

"""Tenants, generated requests and an outage, with a tenant that has one harmless tool."""

import pytest
import schemathesis
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from reprieve import CallFailed
from tests.api.conftest import connect, ok, problem
from tests.support.api_server import serve
from tests.support.cluster import Cluster

BLUE, RED, GREEN = "the-token-of-team-blue", "the-token-of-team-red", "the-token-of-team-green"
JOB = {"tool": "length", "args": {"text": "four"}, "background": True}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    tenants = {
        "blue": {"tokens": [BLUE], "workspace_roots": [folder / "blue"], "tools": ["length"]},
        "red": {"tokens": [RED], "workspace_roots": [folder / "red"], "tools": ["git_*"]},
        "green": {"tokens": [GREEN], "workspace_roots": [folder / "green"], "tools": ["*_file"]},
    }
    for name in (*tenants, "spare"):
        (folder / name).mkdir()
    own = {"tool_modules": ["tests.api.harmless"], "workspace_roots": [folder], "tenants": tenants}
    with Cluster(folder, sandbox={"enabled": False}, **own) as cluster:
        cluster.api = serve(cluster)
        cluster.worker("default", "shell")
        yield cluster


def test_a_token_reaches_only_its_own_tenant(stack):
    with connect(stack.api, BLUE) as blue, connect(stack.api, RED) as red, connect(stack.api) as nobody:
        runs = [ok(each.post("/runs", json={"name": "nightly"})) for each in (blue, red)]
        assert problem(nobody.post("/runs")) == (422, "invalid"), "the server's folder holds the tenants'"
        runs.append(ok(nobody.post("/runs", json={"name": "nightly", "workspace": "spare"})))
        assert [run["tenant"] for run in runs] == ["blue", "red", None]
        assert runs[0]["workspace"] == str(stack.folder / "blue")
        theirs = runs[0]["id"]
        job = ok(blue.post(f"/runs/{theirs}/calls", json=JOB))["id"]
        assert ok(blue.get(f"/runs/{theirs}/completions?timeout=30"))[0]["value"] == 4

        bodies = {"call": JOB, "spend": {"tokens": 1}, "conclude": {"summary": ""}, "send": {"text": ""}}
        bodies |= {"take_notes": {}, "take_completions": {"most": 1}, "mark_shown": {"start": 0, "stop": 1}}
        bodies |= {"find_line": {"until": "4"}, "call_tool": {"name": "job_list"}}
        bodies |= {"execute": {"command": "true"}}
        paths = ok(nobody.get(f"{stack.api.url}/openapi.json"))["paths"]
        for other, own in ((red, runs[1]["id"]), (nobody, runs[2]["id"])):
            for path, methods in paths.items():
                for run in [theirs] * ("{run}" in path) + [own] * ("{id}" in path):
                    for method, operation in methods.items():
                        url = stack.api.url + path.format(run=run, id=job, index=1, name="job_list")
                        response = other.request(method, url, json=bodies.get(operation["operationId"]))
                        assert problem(response) == (404, "not_found"), (method, url)
        assert len(ok(blue.get(f"/runs/{theirs}/completions"))) == 1
        ok(blue.post(f"/runs/{theirs}/landing"))
        assert problem(red.post("/runs", json={"resume": theirs})) == (404, "not_found")

        for body in ({"workspace": "../blue"}, {"workspace": runs[0]["workspace"]}, {"tenant": "blue"}):
            assert problem(red.post("/runs", json=body)) == (422, "invalid")
        assert {tool["name"][:4] for tool in ok(red.get("/tools"))} == {"git_"}
        assert ok(red.post(f"/runs/{runs[1]['id']}/calls", json=JOB))["status"] == "refused"


def test_a_tenant_without_shell_has_no_exec_and_transfers_only_in_its_workspace(stack):
    (stack.folder / "red/theirs").write_text("theirs")
    (stack.folder / "green/way-out").symlink_to(stack.folder / "red")
    with stack.client(url=stack.api.url, token=GREEN).start_run() as run:
        assert "does not have the tool shell" in run.exec(["true"]).outcome.error
        run.upload("mine", b"mine")
        assert run.download("mine") == b"mine"
        for path in ("../red/theirs", "way-out/theirs", stack.folder / "red/theirs"):
            for transfer, data in ((run.download, None), (run.upload, b"mine")):
                with pytest.raises(PermissionError, match="outside the workspace"):
                    transfer(path, data)


def test_a_tenant_with_no_tool_for_files_has_no_transfers(stack):
    with stack.client(url=stack.api.url, token=BLUE).start_run() as run:
        with pytest.raises(CallFailed, match="shell or write_file, so it has no upload"):
            run.upload("mine", b"mine")
        with pytest.raises(CallFailed, match="shell or read_file, so it has no download"):
            run.download("mine")


@pytest.mark.timeout(300)
def test_generated_requests_meet_no_server_error(stack):
    schema = schemathesis.openapi.from_url(f"{stack.api.url}/openapi.json")
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    with connect(stack.api, BLUE) as api:
        assert [tool["name"] for tool in ok(api.get("/tools"))] == ["length"]
        for operation in (each.ok() for each in schema.get_all_operations()):
            # Made-up ids would all end at 404, so each operation gets a real run, with a finished job.
            run = ok(api.post("/runs"))["id"]
            real = {"run": run, "id": ok(api.post(f"/runs/{run}/calls", json=JOB))["id"]}
            ok(api.get(f"/runs/{run}/completions?timeout=30"))
            if "landing" in operation.path:
                ok(api.post(f"/runs/{run}/landing"))
            if operation.path.startswith("/v1/snapshots/"):
                real["id"] = api.post("/snapshots", content=zstandard.compress(bytes(1024))).json()["id"]
            statuses = fuzz(operation, real, checks)
            is_made_up = operation.label.endswith("GET /v1/runs/{run}/parcels/{name}")
            assert is_made_up or statuses - {401, 404}, f"no request got as far as {operation.label}"
    assert "Traceback" not in stack.api.log


def fuzz(operation, real, checks):
    statuses = set()
    modes = schemathesis.GenerationMode
    has_input = operation.body or operation.query

    @settings(max_examples=25 if has_input else 3)
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.integers(0, 4))
    def attempt(case, odds):
        if odds < 4:
            case.path_parameters |= {name: real[name] for name in real if name in case.path_parameters}
        if odds < 2 and isinstance(case.body, dict) and "tool" in case.body:
            case.body["tool"] = "length"
        source = case.body.get("source") if isinstance(case.body, dict) else None
        if isinstance(source, dict) and isinstance(source.get("git"), str):
            source["git"] = source["git"].replace(":", "_")  # Then it is a path, and names no host.
        response = case.call(headers={"Authorization": f"Bearer {BLUE}"})
        case.validate_response(response, checks=checks)
        statuses.add(response.status_code)

    attempt()
    return statuses


def test_redis_being_away_is_a_503(stack):
    server = serve(stack, redis_timeout=1)
    with connect(server) as api:
        stack.stop_redis()
        assert problem(api.post("/runs", json={})) == (503, "unreachable")
        stack.start_redis()
        at = f"/runs/{ok(api.post('/runs', json={'workspace': 'spare'}))['id']}"
        stack.stop_redis()
        response = api.post(f"{at}/calls", json=JOB)
        stack.start_redis()
        assert problem(response) == (503, "unreachable") and response.headers["retry-after"] == "1"
        assert "Redis is away" in response.text and str(stack.port) not in response.text
        assert ok(api.get(at))["state"] == "open"

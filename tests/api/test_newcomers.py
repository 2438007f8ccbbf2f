"""What an agent in another language meets: the first page, the schema and `/tool-calls`."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from reprieve.adapters import anthropic_tools
from tests.api.conftest import connect, ok
from tests.api.test_http import raw
from tests.support.api_server import TOKEN
from tests.support.cluster import until
from tests.support.flower import CHROMIUM
from tests.support.gates import gated, printed


@pytest.fixture(scope="module")
def api(server):
    with connect(server) as api:
        yield api


@pytest.fixture
def use(api, run):
    def use(name, arguments=None, **more):
        return ok(api.post(f"/runs/{run.id}/tool-calls", json={"name": name, "arguments": arguments, **more}))

    return use


def test_a_model_is_offered_what_a_python_agents_model_is(api, client):
    offered = [(tool["name"], tool["parameters"]) for tool in ok(api.get("/model-tools"))]
    assert offered == [(tool["name"], tool["input_schema"]) for tool in anthropic_tools(client.tools())]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [("add", '{"a": ', "not valid JSON"), ("add", {"a": "two"}, "bad arguments"), ("shel", {}, "shell")],
)
def test_a_models_mistake_is_a_reply(use, name, arguments, cause):
    reply = use(name, arguments)
    assert reply["is_error"] and cause in reply["text"]


def test_a_jobs_result_comes_once_and_survives_a_lost_reply(use, run, tmp_path):
    job = use("shell", gated(after="seq 500"), max_wait=0.1)["outcomes"][0]
    assert job["promoted"]
    (tmp_path / "gate").touch()
    until(run.completions)
    lost = use("add", '{"a": 2}', call_id="first")
    assert lost["text"].startswith("3\n\n") and "\n250\n" in lost["text"]
    assert use("add", '{"a": 2}', call_id="first")["text"] == lost["text"]
    assert use("add", {"a": 2}, call_id="second")["text"] == "3"


def test_a_repeated_request_types_once(use, run):
    cat = run.call("shell", {"command": "cat", "interactive": True}, background=True)
    for call_id, text in (("one", "first"), ("one", "first"), ("two", "second")):
        use("job_send", {"id": cat.id, "text": text}, call_id=call_id)
    assert printed(run, cat, "second") == "first\nsecond\n"


def test_a_call_whose_connection_drops_is_reported_with_a_later_one(api, use, run, tmp_path):
    body = json.dumps({"name": "shell", "arguments": gated(before="touch began", after="echo through")})
    with raw(api, "POST", f"/runs/{run.id}/tool-calls", body.encode()):
        until((tmp_path / "began").exists)
    until(run.jobs)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(use, "job_wait")
        (tmp_path / "gate").touch()
        assert "through" in waiting.result()["text"]


def test_every_route_is_described(server):
    paths = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()["paths"]
    assert [
        path for path, methods in paths.items() for each in methods.values() if "description" not in each
    ] == []


def test_no_two_schemas_share_a_title_which_generators_name_their_classes_by(server):
    schemas = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()["components"]["schemas"]
    titles = [schema["title"] for schema in schemas.values() if "title" in schema]
    assert len(set(titles)) == len(titles) > 20


def test_a_newcomer_makes_a_first_call_from_the_page(server):
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        page.goto(server.url)
        expect(page.locator("#url")).to_have_text(server.url)
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#start pre")).to_contain_text("401 unauthorized", timeout=30_000)
        page.get_by_label("Your token").fill(TOKEN)
        page.get_by_role("button", name="Start").click()
        page.locator("#call textarea").fill(
            '{"name": "shell", "arguments": {"command": "echo \'<b>hi</b>\'"}}'
        )
        page.get_by_role("button", name="Call").click()
        expect(page.locator("#call pre")).to_have_text("<b>hi</b>", timeout=30_000)
        assert not errors

"""What a proxy's default limits, or the server's own, do to a client."""

import httpx2
import pytest

from reprieve import NewerFormat
from reprieve.adapters import call_tool
from reprieve.api.problems import answer
from reprieve.backends.http.failures import of_reply
from reprieve.client.wire import MOST_OUTPUT
from tests.api.conftest import connect, ok
from tests.http_client.balancer import reply
from tests.support.gates import sh


def test_arguments_that_a_proxy_finds_too_large_are_a_refusal(far, balancer, run):
    def fate(head):
        size = head.lower().partition("content-length: ")[2].partition("\r")[0]
        return reply("413 Too Large") if int(size or 0) > 2000 else None

    remote, balancer.fate = far.attach(run.id), fate
    told = call_tool(remote, "write_file", {"path": "big", "content": "x" * 3000})
    assert told.is_error and "refused: its arguments are too large for the proxy" in told.text


def test_a_long_output_comes_in_parts_and_a_client_joins_them(far, server, run):
    id, whole = sh(run, "seq 200000").id, "".join(f"{n}\n" for n in range(1, 200_001))
    with connect(server) as api:
        for query in ("", "limit=9000000", "tail=200000"):
            text = ok(api.get(f"/runs/{run.id}/calls/{id}/output?{query}"))["text"]
            assert MOST_OUTPUT <= len(text) < MOST_OUTPUT + 200
    remote = far.attach(run.id)
    assert remote.output(id) == run.output(id) and remote.output(id).text == whole
    assert remote.output(id, 5, limit=MOST_OUTPUT + 7) == run.output(id, 5, limit=MOST_OUTPUT + 7)


@pytest.mark.anyio
async def test_a_server_that_is_older_than_its_data_says_who_must_upgrade():
    sent = await answer(None, NewerFormat("upgrade Reprieve here"))
    error = of_reply(httpx2.Response(sent.status_code, content=sent.body), "https://server")
    assert type(error) is NewerFormat and "whoever runs it must upgrade" in str(error)

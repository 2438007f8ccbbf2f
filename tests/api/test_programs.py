"""The routes of `exec` and files, as a program in another language uses them."""

import pytest

from tests.api.conftest import connect, ok, problem

pytestmark = pytest.mark.redis_only


def test_exec_and_files(shared, server, tmp_path):
    with connect(server) as api:
        run = "/runs/" + ok(api.post("/runs", json={"workspace": str(tmp_path)}))["id"]
        data = b"\xff" * 3 * 2**20
        assert api.put(f"{run}/files", params={"path": "a/b"}, content=data).status_code == 204
        assert api.get(f"{run}/files", params={"path": "a/b"}).content == data
        assert problem(api.get(f"{run}/files?path=absent")) == (404, "ENOENT")
        assert problem(api.put(f"{run}/files?path=a", content=b"")) == (409, "EISDIR")

        body = {"command": "echo x >> count; cat; printf '\\377' >&2", "input": "é", "call_id": "once"}
        for _ in range(2):
            done = ok(api.post(f"{run}/exec", json=body))
            assert (done["exit_code"], done["stdout"]["text"], done["stderr"]["base64"]) == (0, "é", "/w==")
        assert (tmp_path / "count").read_text() == "x\n"

        url = server.url + ok(api.post(f"{run}/exec", json={"command": ["cat", "a/b"]}))["stdout"]["url"]
        assert api.get(url).content == data
        assert api.delete(url).status_code == 204
        assert problem(api.get(url)) == (404, "not_in_store")
        api.delete(run)

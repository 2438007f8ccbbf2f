import httpx

from tests.support.api_server import TOKEN


def connect(server, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=f"{server.url}/v1", headers=headers, timeout=60, trust_env=False)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def problem(response):
    return response.status_code, response.json()["error"]

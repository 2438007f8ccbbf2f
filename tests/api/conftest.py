import httpx

from tests.support.cluster import free_port

TOKEN = "a-token-of-no-tenant"


def serve(cluster, **settings):
    server = cluster.service("serve", "--port", free_port(), api_tokens=TOKEN, **settings)
    server.url = server.until_logged(r"http://\S+")[0]
    return server


def connect(server, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=f"{server.url}/v1", headers=headers, timeout=60, trust_env=False)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def problem(response):
    return response.status_code, response.json()["error"]

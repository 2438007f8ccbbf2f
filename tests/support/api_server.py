"""Starts `reprieve serve`. Every test run loads this, so it needs no extra."""

from tests.support.cluster import free_port

TOKEN = "a-token-of-no-tenant"


def serve(cluster, **settings):
    server = cluster.service("serve", "--port", free_port(), api_tokens=TOKEN, **settings)
    server.url = server.until_logged(r"http://\S+")[0]
    return server

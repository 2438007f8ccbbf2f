import pytest

from reprieve import Client
from tests.http_client.balancer import Balancer
from tests.support.api_server import TOKEN


@pytest.fixture
def balancer(server):
    with Balancer(server) as balancer:
        yield balancer


@pytest.fixture
def far(balancer):
    with Client(url=balancer.url, token=TOKEN) as client:
        yield client

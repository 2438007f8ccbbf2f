import pytest

from reprieve import Client
from tests.api.conftest import TOKEN
from tests.http_client.balancer import Balancer


@pytest.fixture
def balancer(server):
    with Balancer(server) as balancer:
        yield balancer


@pytest.fixture
def far(balancer):
    with Client(url=balancer.url, token=TOKEN) as client:
        yield client

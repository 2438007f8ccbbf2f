import pytest

from compat.versions import FIRST, RELEASE, Project
from tests.support.cluster import Cluster


@pytest.fixture(params=[FIRST, RELEASE], ids=lambda version: version.parent.name)
def release(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def project(tmp_path, store):
    """With a Redis of its own, and no worker yet."""
    with Project(tmp_path, redis_url=store.url) as project:
        yield project

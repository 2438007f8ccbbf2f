import pytest

from compat.versions import Project
from tests.support.cluster import Cluster


@pytest.fixture
def project(tmp_path):
    """With a Redis of its own, and no worker yet."""
    with Cluster(tmp_path) as redis, Project(tmp_path, redis_url=redis.url) as project:
        yield project

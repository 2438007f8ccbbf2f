import pytest

from tests.support.cluster import Cluster


@pytest.fixture(scope="package")
def redis(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("ledger"), redis_options=["--appendonly", "no"]) as cluster:
        yield cluster.redis

"""A Cluster whose Redis is a primary with replicas, watched by a real Sentinel."""

import os
import secrets
import shutil
import signal
from contextlib import suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from reprieve.stack.programs import find_redis
from tests.support.cluster import Cluster, Service, free_port, until

MASTER = "main"
# Until a test kills the primary. On a busy machine, a hasty Sentinel deposes a healthy one.
_PATIENT = 60


class Node:
    """One Redis server, with a folder of its own."""

    def __init__(self, folder, password, options=()):
        self.port, self._password, self._options = free_port(), password, options
        self._folder = folder / f".redis-{self.port}"
        self._folder.mkdir()
        self.redis = connect(self.port, password)

    def start(self, primary=None):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--appendonly", "yes", "--save", ""]
        options += ["--requirepass", self._password, "--masterauth", self._password]
        options += ["--repl-diskless-sync-delay", "0", *self._options]
        options += ["--replicaof", "127.0.0.1", str(primary.port)] if primary else []
        self.server = Service([find_redis(), *options], self._folder, os.environ)
        self.server.until_logged("(?i)ready to accept connections")

    def fall_behind(self):
        """It applies nothing more from its primary, and both go on believing in their link."""
        self.redis.client_pause(_PATIENT * 1000, all=False)

    def catch_up(self):
        self.redis.client_unpause()

    def has_copied(self, primary):
        """Whether a write made now on the primary arrives here."""
        marker = secrets.token_hex(4)
        primary.redis.set("marker", marker, ex=5)
        primary.redis.wait(1, 100)
        with suppress(redis.ConnectionError):
            return self.redis.get("marker") == marker


def connect(port, password):
    retry = Retry(NoBackoff(), 1)
    return redis.Redis("127.0.0.1", port, password=password, decode_responses=True, retry=retry, protocol=2)


class SentinelCluster(Cluster):
    """`port`, `redis`, `server`, `stop_redis` and `start_redis` are those of the primary of the moment."""

    def __init__(self, folder, *, replicas=1, sentinels=1, down_after=1, **settings):
        self._sentinel_count, self.sentinel_servers = sentinels, []
        self._replica_count, self._down_after, self.nodes = replicas, down_after, []
        super().__init__(folder, **settings)

    def start_redis(self):
        if self.nodes:
            self.primary.start()
        else:
            self._start_everything()
        self._point_at(self.primary)

    @property
    def replicas(self):
        return [node for node in self.nodes if node is not self.primary]

    def fail_over(self, *, kill=True, rejoin=True):
        """Returns the old primary once Sentinel has promoted a replica.

        Unless it is killed, the old one keeps its connections and takes writes until Sentinel demotes it,
        some seconds later. If it is killed, `rejoin` starts it again as a replica, and what replicas
        that fell behind had not applied is lost.
        """
        old = self.primary
        self.until_watched()
        if kill:
            old.server.stop(signal.SIGKILL)
            for node in self.replicas:
                node.redis.client_kill_filter(_type="master")
                node.catch_up()
            self._suspect_after(self._down_after)
        else:
            until(self._order_failover, 60)
        until(lambda: self._named_port() != old.port, 60)
        self._suspect_after(_PATIENT)
        self._point_at(next(node for node in self.nodes if node.port == self._named_port()))
        if kill and rejoin:
            self.rejoin(old)
        return old

    def until_watched(self):
        """Waits until Sentinel knows its peers, and could promote any replica."""

        def is_ready():
            known = [
                (each["flags"], each["master-link-status"]) for each in self.sentinel.sentinel_slaves(MASTER)
            ]
            peers = [each["flags"] for each in self.sentinel.sentinel_sentinels(MASTER)]
            return known == [("slave", "ok")] * self._replica_count and peers == ["sentinel"] * (
                self._sentinel_count - 1
            )

        until(is_ready, 60)

    def rejoin(self, node):
        node.start(self.primary)
        until(lambda: node.has_copied(self.primary))

    def __exit__(self, *details):
        try:
            super().__exit__(*details)
        finally:
            for server in [*self.sentinel_servers, *(node.server for node in self.nodes)]:
                server.stop(signal.SIGKILL)

    def _point_at(self, node):
        self.primary, self.port, self.redis, self.server = node, node.port, node.redis, node.server

    def _start_everything(self):
        count = 1 + self._replica_count
        self.nodes = [Node(self.folder, self.password, self._redis_options) for _ in range(count)]
        self.primary = self.nodes[0]
        self.primary.start()
        for node in self.replicas:
            self.rejoin(node)
        password = secrets.token_hex(12)
        self.sentinel_port, *_ = [self._start_sentinel(password) for _ in range(self._sentinel_count)]
        self.sentinel = connect(self.sentinel_port, password)
        # The first Sentinel in the list is always down.
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.sentinel_port}"
        self.url = f"sentinel://:{self.password}@{hosts}/0?master={MASTER}"
        self.settings |= {"redis_url": self.url, "redis_sentinel_password": password}

    def _start_sentinel(self, password):
        port = free_port()
        lines = [
            f"port {port}",
            "bind 127.0.0.1",
            f"requirepass {password}",
            f"sentinel monitor {MASTER} 127.0.0.1 {self.primary.port} 1",
            f"sentinel auth-pass {MASTER} {self.password}",
            f"sentinel down-after-milliseconds {MASTER} {_PATIENT * 1000}",
            f"sentinel failover-timeout {MASTER} 3000",
        ]
        config = self.folder / f".sentinel-{port}.conf"
        config.write_text("\n".join(lines) + "\n")
        # Sentinel is the server's own program in another mode, and some packages lack the second name.
        program = shutil.which("redis-sentinel") or find_redis()
        self.sentinel_servers.append(Service([program, config, "--sentinel"], self.folder, os.environ))
        self.sentinel_servers[-1].until_logged(r"\+monitor")
        return port

    def _suspect_after(self, seconds):
        self.sentinel.sentinel_set(MASTER, "down-after-milliseconds", round(seconds * 1000))

    def _named_port(self):
        return int(self.sentinel.sentinel_get_master_addr_by_name(MASTER)[1])

    def _order_failover(self):
        with suppress(redis.ResponseError):  # The last one may not be over.
            return self.sentinel.execute_command("SENTINEL", "FAILOVER", MASTER)

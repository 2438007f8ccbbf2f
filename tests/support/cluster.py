"""A real Redis and real workers on loopback, for tests and benchmarks."""

import json
import os
import random
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryFile

import psutil
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from reprieve import AsyncClient, Client
from reprieve.stack.programs import find_redis

ROOT = Path(__file__).parents[2]
RUN_MODULE = [sys.executable, "-P", "-m"]
REPRIEVE = [*RUN_MODULE, "reprieve"]
_FORKED = [REPRIEVE, [*RUN_MODULE, "chaos.agents"], [*RUN_MODULE, "tests.api.impatient"]]
preloaded = None
"""The tests set this, so that those commands start as forks. Benchmarks pay what a user does."""


def until(condition, seconds=30, every=0.02):
    """The condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still not true after {seconds} s: {condition}"
        time.sleep(every)
    return value


def _own_ports():
    """Ports that stay free: no other test process has them, nor does the kernel give them to connections."""
    mine = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    # A Redis in cluster mode also takes the port 10,000 above its own, which must be as safe.
    ports = range(12_000 + mine, 22_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return cycle(random.sample(ports, len(ports)))


_PORTS = _own_ports()


def free_port():
    while True:
        port = next(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def those(processes, fits):
    """The processes that fit. Any other may end while we look."""

    def is_wanted(process):
        with suppress(psutil.NoSuchProcess):
            return fits(process)

    return list(filter(is_wanted, processes))


def _is_unstopped(thread):
    return psutil.Process(thread.id).status() != psutil.STATUS_STOPPED


def clean_environment():
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("REPRIEVE_", "VIRTUAL_ENV"))
    }
    return kept | {"PYTHONPATH": str(ROOT)}


def as_variables(settings):
    return {
        f"REPRIEVE_{name.upper()}": value if isinstance(value, str) else json.dumps(value, default=str)
        for name, value in settings.items()
    }


def start(argv, cwd, env, stdin, stdout, stderr, host=None):
    if preloaded and argv[: len(REPRIEVE)] in _FORKED and preloaded.suits(env, host):
        return preloaded.start(argv[len(RUN_MODULE) :], cwd, env, (stdin, stdout, stderr), host)
    argv = [*host.entering, *argv] if host else argv
    return subprocess.Popen(
        argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    )


def run_to_end(argv, cwd, env, input=""):
    with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        stdin.write(input)
        stdin.seek(0)
        process = start(argv, cwd, env, stdin, stdout, stderr)
        try:
            code = process.wait(90)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(argv, code, stdout.read(), stderr.read())


class Service:
    """A process whose output goes to a file."""

    def __init__(self, argv, cwd, env, host=None):
        self._log = Path(cwd) / f".log-{secrets.token_hex(4)}"
        with Path(os.devnull).open() as nothing, self._log.open("wb") as log:
            self.process = start(argv, cwd, env, nothing, log, log, host)
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def until_logged(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"it exited with {self.process.returncode}:\n{self.log}"
            return match

        return until(found, 60)

    def descendants(self):
        return [child.pid for child in psutil.Process(self.pid).children(recursive=True)]

    def send(self, number):
        self.process.send_signal(number)
        if number == signal.SIGSTOP and self.process.poll() is None:
            # Until one of its threads takes the signal, the others run on.
            until(lambda: not those(psutil.Process(self.pid).threads(), _is_unstopped))

    def stop(self, number=signal.SIGQUIT):
        self.send(signal.SIGCONT)
        self.send(number)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """For one of the shared stack's, which would otherwise tick until the last test."""
        self.stop(signal.SIGTERM)


class Worker(Service):
    @property
    def name(self):
        return self.until_logged(r"(\S+) is ready")[1]


class Cluster:
    """Keyword arguments are settings, for its workers, clients and commands alike."""

    def __init__(self, folder, *, redis_options=(), reprieve=REPRIEVE, for_hosts=False, **settings):
        self.folder, self._reprieve = Path(folder), reprieve
        self.socket = str(self.folder / "redis") if for_hosts else None
        self.port, self.password = free_port(), secrets.token_hex(12)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        defaults = {"workspace_roots": ["/"], "tool_modules": ["tests.support.sample_tools"], "grace": 0.5}
        self.settings = {"redis_url": self.url, **defaults, **settings}
        # "public" needs /dev/net/tun and looks names up, so its tests make a network of their own.
        self.settings["sandbox"] = {"network": True, **settings.get("sandbox", {})}
        self.redis = redis.Redis.from_url(self.url, decode_responses=True, retry=Retry(NoBackoff(), 1))
        self._redis_options = list(redis_options)
        self._services, self._clients = [], []
        self.start_redis()

    def start_redis(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--requirepass", self.password]
        options += ["--unixsocket", self.socket] if self.socket else []
        options += ["--appendonly", "yes", "--save", "", *self._redis_options]
        self.server = Service([find_redis(), *options], self.folder, os.environ)
        self.server.until_logged("(?i)ready to accept connections")

    def stop_redis(self, number=signal.SIGKILL):
        self.server.stop(number)

    def environment(self, **settings):
        return clean_environment() | as_variables(self.settings | settings)

    def service(self, *arguments, kind=Service, env=None, host=None, **settings):
        """Start a `reprieve` command that keeps running."""
        argv = [*self._reprieve, *map(str, arguments)]
        if host:
            settings.setdefault("redis_url", f"unix://:{self.password}@{self.socket}")
        started = kind(argv, self.folder, self.environment(**settings) | (env or {}), host)
        self._services.append(started)
        return started

    def worker(self, *categories, slots=8, wait=True, env=None, **settings):
        flags = [word for category in categories for word in ("--category", category)]
        worker = self.service("worker", "--slots", slots, *flags, kind=Worker, env=env, **settings)
        if wait:
            worker.until_logged("is ready")
        return worker

    def client(self, **settings):
        self._clients.append(Client(**self.settings | settings))
        return self._clients[-1]

    def async_client(self, **settings):
        return AsyncClient(**self.settings | settings)

    def command(self, *arguments, cwd=None, input="", **settings):
        """Run a `reprieve` command to its end."""
        argv = [*self._reprieve, *map(str, arguments)]
        return run_to_end(argv, cwd or self.folder, self.environment(**settings), input)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            for client in self._clients:
                client.close()
            for service in self._services:
                service.send(signal.SIGQUIT if isinstance(service, Worker) else signal.SIGTERM)
            for service in self._services:
                service.stop(signal.SIGCONT)
        finally:
            self.redis.close()
            self.stop_redis()

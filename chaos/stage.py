"""The processes of one trial: Redis, hosts, workers, the HTTP server, a webhook's receivers and agents."""

import json
import os
import secrets
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from chaos.journal import Journal
from tests.support.cluster import Cluster, Service, free_port
from tests.support.hosts import Host
from tests.support.proxy import Proxy
from tests.support.receiver import new_secret
from tests.support.sentinel import SentinelCluster

_UNREACHABLE = 3


class Stage(ExitStack):
    def __init__(self, scenario, folder, env):
        super().__init__()
        self.scenario, self.folder, self._env = scenario, folder, env
        self.workers, self.agent_processes = {}, {}
        self.version = 0
        self.gateway, self.receivers = None, []
        self.far_link = None
        """The way to Redis of the worker in place 0."""
        self.every_worker, self.every_agent_process, self.every_server = [], [], []
        self.marks, self.homes = folder / "marks", folder / "homes"
        self._token = secrets.token_hex(16)
        self._receivers_port, self._secret = free_port(), new_secret()

    def start(self):
        self.journal = self.enter_context(closing(Journal(self.folder)))
        for name in ("own", "volume", "homes", "marks", "marks/ports"):
            (self.folder / name).mkdir()
        for name in ("effects", "pids"):
            (self.marks / name).touch()
        scenario = self.scenario
        self._hosts = [self._make_host(name) for name in "ab"] if scenario.hosts > 1 else [None]
        settings = {
            name: getattr(scenario, name) for name in ("abandon_after", "lease", "lost_after", "drain")
        }
        # The hung calls would open the breaker, and refused calls prove little.
        settings |= {"tool_modules": ["chaos.tools"], "breaker": {"failures": 10**6}}
        if scenario.sentinel:
            cluster = SentinelCluster(self.folder, down_after=scenario.down_after, **settings)
            self.cluster = self.enter_context(cluster)
        else:
            options = ["--appendfsync", "always"]
            cluster = Cluster(self.folder, redis_options=options, for_hosts=True, **settings)
            self.cluster = self.enter_context(cluster)
            self.far_link = self.enter_context(Proxy(cluster.port, path=self.folder / "far"))
        if scenario.http:
            self.start_receivers()
            self.gateway = self.enter_context(Proxy(self.start_server()))
        for place in range(self.scenario.workers):
            self.start_worker(place)
        for place in range(self.scenario.agent_processes):
            self.start_agents(place)

    def _make_host(self, name):
        (disk := self.folder / f"disk-{name}").mkdir()
        return self.enter_context(Host(disk, at=self.folder / "own"))

    def start_worker(self, place):
        env = self._env | {"CHAOS_VERSION": str(self.version)}
        # The far worker is alone on its host. Workers share sandboxes only if they name Redis alike.
        settings = {"host": self._hosts[-1 if place else 0]}
        if self.scenario.http:
            settings["webhook"] = {"url": f"http://127.0.0.1:{self._receivers_port}", "secret": self._secret}
        # No call comes near these, so none may be stopped for them.
        settings["resources"] = {"memory": "4GB", "processes": 1024}
        if self.scenario.sandbox:
            read = [Path(__file__).parent, Path(sys.executable).resolve(), Path(sys.base_prefix, "lib")]
            settings["sandbox"] = {"enabled": True, "read": read, "write": [self.marks], "homes": self.homes}
            # "public" looks names up, so it is used only on hosts that have no route out.
            can_route = settings["host"] and os.access("/dev/net/tun", os.W_OK)
            settings["sandbox"] |= {"isolation": "namespaces", "network": "public" if can_route else False}
        if place == 0 and self.far_link:
            settings["redis_url"] = f"unix://:{self.cluster.password}@{self.folder / 'far'}"
        self.workers[place] = _once_up(lambda: self.cluster.worker("shell", "default", env=env, **settings))
        self.every_worker.append(self.workers[place])

    def start_server(self):
        """Returns its port. Agents reach it once `gateway` leads there."""
        port = free_port()

        def start():
            server = self.cluster.service("serve", "--port", port, env=self._env, api_tokens=self._token)
            server.until_logged(f":{port}")
            return server

        self.server = _once_up(start)
        self.every_server.append(self.server)
        return port

    def start_receivers(self):
        """One on each host's loopback."""
        command = [sys.executable, "-P", "-m", "chaos.receiver", str(self._receivers_port), self._secret]
        self.receivers = [
            Service(command, self.folder, self.cluster.environment(), host) for host in self._hosts
        ]
        for receiver in self.receivers:
            self.callback(receiver.stop, signal.SIGKILL)
            receiver.until_logged("listening")

    def agents_in(self, place):
        return range(place, self.scenario.agents, self.scenario.agent_processes)

    def start_agents(self, place):
        scenario = self.scenario
        far = self.gateway and {"url": f"http://127.0.0.1:{self.gateway.port}", "token": self._token}
        agents = {agent: far if scenario.is_far(agent) else {} for agent in self.agents_in(place)}
        arguments = map(json.dumps, (scenario.seed, scenario.calls // scenario.agents, agents))
        self.agent_processes[place] = started = Service(
            [sys.executable, "-P", "-m", "chaos.agents", *arguments],
            self.folder,
            self.cluster.environment() | self._env,
        )
        self.every_agent_process.append(started)
        self.callback(started.stop, signal.SIGKILL)

    def all_calls_are_asked(self):
        return self.journal.calls_asked() >= self.scenario.calls

    def has_reached(self, calls):
        """Or never will, because every process of agents has crashed."""
        crashed = all((each.process.poll() or 0) > 0 for each in self.agent_processes.values())
        return crashed or self.journal.calls_asked() >= min(calls, self.scenario.calls)

    def agents_are_done(self):
        return all(each.process.poll() is not None for each in self.agent_processes.values())


def _once_up(start):
    """Tries again, as a service manager would, if the process exits because Redis is away."""
    while True:
        try:
            return start()
        except AssertionError as error:
            if not str(error).startswith(f"it exited with {_UNREACHABLE}:"):
                raise

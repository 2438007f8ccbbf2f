"""The processes of one trial: Redis, hosts, workers and agents."""

import signal
import sys
from contextlib import ExitStack, closing

from chaos.journal import Journal
from tests.support.cluster import Cluster, Service
from tests.support.hosts import Host
from tests.support.proxy import Proxy
from tests.support.sentinel import SentinelCluster

_UNREACHABLE = 3


class Stage(ExitStack):
    def __init__(self, scenario, folder, env):
        super().__init__()
        self.scenario, self.folder, self._env = scenario, folder, env
        self.workers, self.agent_processes = {}, {}
        self.version = 0
        self.far_link = None
        """The way to Redis of the worker in place 0."""
        self.every_worker, self.every_agent_process = [], []

    def start(self):
        self.journal = self.enter_context(closing(Journal(self.folder)))
        for name in ("effects", "pids"):
            (self.folder / name).touch()
        for name in ("own", "volume", "ports"):
            (self.folder / name).mkdir()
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
        for place in range(self.scenario.workers):
            self.start_worker(place)
        for place in range(self.scenario.agent_processes):
            self.start_agents(place)

    def _make_host(self, name):
        (disk := self.folder / f"disk-{name}").mkdir()
        return self.enter_context(Host(disk, at=self.folder / "own"))

    def start_worker(self, place):
        """Tries again, as a service manager would, if the worker exits because Redis is away."""
        env = self._env | {"CHAOS_VERSION": str(self.version)}
        where = {"host": self._hosts[place % len(self._hosts)]}
        if place == 0 and self.far_link:
            where["redis_url"] = f"unix://:{self.cluster.password}@{self.folder / 'far'}"
        while True:
            try:
                self.workers[place] = self.cluster.worker("shell", "default", env=env, **where)
                break
            except AssertionError as error:
                if not str(error).startswith(f"it exited with {_UNREACHABLE}:"):
                    raise
        self.every_worker.append(self.workers[place])

    def agents_in(self, place):
        return range(place, self.scenario.agents, self.scenario.agent_processes)

    def start_agents(self, place):
        scenario = self.scenario
        arguments = map(str, (scenario.seed, scenario.calls // scenario.agents, *self.agents_in(place)))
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

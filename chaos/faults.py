"""The ways to break a stage. Faults overlap, but take turns on any one process."""

import signal
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import psutil
import redis

from reprieve_scheduler.ledger.keys import key
from tests.support.cluster import until

_LONGEST_INTERCEPTION = 60
_SHARE_ALONE = 0.3


class Faults:
    def __init__(self, stage):
        self._stage, self._cluster, self._note = stage, stage.cluster, stage.journal.note
        self._turns = defaultdict(threading.Lock)

    def kill_worker(self, dice, with_guardian=False):
        with self._some_worker(dice) as (place, worker):
            self._note("worker_killed", worker=worker.name, with_guardian=with_guardian)
            if with_guardian:
                worker.send(signal.SIGSTOP)
                process = psutil.Process(worker.pid)
                process.children()[0].kill()
                process.kill()  # Before `stop` would wake it.
            worker.stop(signal.SIGKILL)
            with self._turns["redis"]:
                tokens = self._cluster.redis.hkeys(f"reprieve:v1:held:{worker.name}")
            self._note("orphans", worker=worker.name, ids=[token.partition("/")[0] for token in tokens])
            self._stage.start_worker(place)

    def lose_host(self, dice):
        self.kill_worker(dice, with_guardian=True)

    def partition_worker(self, _dice, seconds):
        with self._turns[0]:
            self._note("worker_partitioned", worker=self._stage.workers[0].name)
            self._stage.far_link.cut()
            time.sleep(seconds)
            self._stage.far_link.heal()

    def freeze_worker(self, dice, seconds):
        with self._some_worker(dice) as (_, worker):
            self._note("worker_frozen", worker=worker.name)
            worker.send(signal.SIGSTOP)
            time.sleep(seconds)
            worker.send(signal.SIGCONT)
            self._note("worker_thawed", worker=worker.name, seconds=seconds)

    def deploy(self, _dice):
        """Replaces every worker, each after its successor is up."""
        self._stage.version += 1
        leaving = []
        for place in range(self._stage.scenario.workers):
            with self._turns[place]:
                leaving.append(old := self._stage.workers[place])
                self._stage.start_worker(place)
                self._note("worker_drained", worker=old.name)
                old.send(signal.SIGTERM)
        for old in leaving:
            old.process.wait(self._stage.scenario.drain + 60)
        self._note("deployed")

    def kill_agents(self, dice):
        """One of the process's agents never comes back to its run."""
        stage = self._stage
        place = dice.randrange(stage.scenario.agent_processes)
        with self._turns["agents"]:
            stage.agent_processes[place].send(signal.SIGKILL)
            stage.agent_processes[place].process.wait()
            self._note("agents_killed")
            latest = {entry["agent"]: entry for entry in stage.journal.entries() if "agent" in entry}
            busy = [
                latest[agent]
                for agent in stage.agents_in(place)
                if agent in latest and latest[agent]["event"] not in ("left", "deserted")
            ]
            if busy:
                deserter = dice.choice(busy)
                self._note("deserted", agent=deserter["agent"], run=deserter["run"])
            stage.start_agents(place)

    def kill_server(self, _dice, seconds):
        """Its successor is started first, so that a busy machine does not lengthen the outage."""
        with self._turns["server"]:
            old, port = self._stage.server, self._stage.start_server()
            self._note("server_killed")
            old.stop(signal.SIGKILL)
            time.sleep(seconds)
            self._stage.gateway.target_port = port
            self._note("server_back")

    def kill_receivers(self, _dice, seconds):
        with self._turns["receivers"]:
            self._note("receivers_killed")
            for receiver in self._stage.receivers:
                receiver.stop(signal.SIGKILL)
            time.sleep(seconds)
            self._stage.start_receivers()

    def cut_connections(self, dice):
        with self._turns["redis"]:
            for kind in dice.choices(("normal", "pubsub"), k=4):
                self._cluster.redis.client_kill_filter(_type=kind)
                time.sleep(dice.uniform(0, 0.1))
            self._note("connections_cut")

    def restart_redis(self, _dice, seconds):
        with self._turns["redis"]:
            self._note("redis_killed")
            self._cluster.stop_redis(signal.SIGKILL)
            time.sleep(seconds)
            self._cluster.start_redis()
            self._note("redis_back")

    def fail_over(self, dice):
        """On loopback a replica is hardly ever behind, so it is made to miss the primary's last writes."""
        with self._turns["redis"]:
            self._cluster.until_watched()
            self._note("redis_failed_over")
            self._cluster.replicas[0].fall_behind()
            time.sleep(dice.uniform(0, 0.3))
            old = self._cluster.fail_over(rejoin=False)
            if dice.random() < _SHARE_ALONE:
                self._serve_alone()
            self._cluster.rejoin(old)
            self._note("redis_back")

    def _serve_alone(self):
        """The old primary stays away until every agent, on average, has made a few calls without it."""
        stage = self._stage
        enough = stage.journal.calls_asked() + 3 * stage.scenario.agents
        until(lambda: stage.has_reached(enough), 60)
        self._note("redis_served_alone")

    def freeze_redis(self, _dice, seconds):
        with self._turns["redis"]:
            self._note("redis_frozen")
            self._cluster.server.send(signal.SIGSTOP)
            time.sleep(seconds)
            self._cluster.server.send(signal.SIGCONT)
            self._note("redis_back")

    def drop_messages(self, _dice, count):
        for _ in self._intercept(count):
            self._note("message_dropped")

    def repeat_messages(self, _dice, count):
        """Each is delivered twice at once, and again when most of their calls have ended."""
        taken = []
        for queue, message in self._intercept(count):
            taken.append((queue, message))
            with suppress(redis.RedisError):
                self._cluster.redis.rpush(queue, message, message)
                self._note("message_repeated")
        time.sleep(0.5)
        with suppress(redis.RedisError):
            for queue, message in taken:
                self._cluster.redis.lpush(queue, message)

    def _intercept(self, count):
        """Take messages as a worker would, until there are enough or no more come."""
        give_up = time.monotonic() + _LONGEST_INTERCEPTION
        while count and time.monotonic() < give_up and not self._stage.all_calls_are_asked():
            try:
                queues = self._cluster.redis.zrange(key("queues"), 0, -1)
                if taken := self._cluster.redis.brpop(queues or ["none"], 0.5):
                    count -= 1
                    yield taken
            except redis.RedisError:
                time.sleep(0.1)

    @contextmanager
    def _some_worker(self, dice):
        place = dice.randrange(self._stage.scenario.workers)
        with self._turns[place]:
            yield place, self._stage.workers[place]

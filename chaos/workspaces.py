"""Drains and kills hosts under runs that own their workspaces, and checks what each run is left with."""

import random
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from reprieve import CallFailed
from tests.support.cluster import Cluster, until
from tests.support.hosts import Host

# Each command counts twice, in a file and in a variable, and shows both counts.
_COUNT = 'echo x >> counted; export COUNT=$((COUNT + 1)); echo "$(wc -l < counted) $COUNT"'
_CALLS_BETWEEN_FAULTS = 3


class _Agent:
    def __init__(self, client, dice, problems):
        self._client, self._dice, self._problems = client, dice, problems
        self.run = client.start_run(source={"empty": True})
        self.count = self.calls = 0
        self.snapshots = {self.run.snapshot(): 0}
        self.may_be_lost = False

    def work(self, stop):
        while not stop.wait(self._dice.random() / 5):
            outcome = self.run.wait(self.run.call("shell", {"command": _COUNT}).id)
            if outcome.status == "succeeded":
                self._check(outcome)
            elif not self._start_again(outcome):
                return
            if self._dice.random() < 0.2:
                with suppress(CallFailed):  # The next command shows whether it had cause to fail.
                    self.snapshots[self.run.snapshot()] = self.count

    def _check(self, outcome):
        self.count, self.calls = self.count + 1, self.calls + 1
        if outcome.output.split() != [str(self.count)] * 2:
            self._problems.append(f"run {self.run.id} counted {outcome.output!r}, and not {self.count}")

    def _start_again(self, outcome):
        named = re.search(r"snap-\w+", outcome.error or "")
        if not (self.may_be_lost and outcome.status in ("lost", "refused") and named):
            self._problems.append(f"a call of run {self.run.id} ended {outcome.status}: {outcome.error}")
            return False
        self.run.close()
        fork = self._client.start_run(source={"snapshot": named[0]})
        found = fork.exec("cat counted").stdout.count(b"x")
        # One that it never heard of was made by a drain, or just as its host died.
        least = max(self.snapshots.values())
        if found != self.snapshots.get(named[0], found) or not least <= found <= self.count:
            self._problems.append(
                f"{named[0]} has {found} counts, though run {self.run.id} had saved {least}"
            )
        self.run, self.count, self.snapshots, self.may_be_lost = fork, found, {named[0]: found}, False
        return True


def check_owned_workspaces(seed, folder, runs=12, rounds=3):
    """The violations. In each round one host drains and comes back, and then one is killed and comes back."""
    dice, problems, stop = random.Random(seed), [], threading.Event()
    with ExitStack() as cleanup:
        for name in ("own", "a", "b"):
            (folder / name).mkdir()
        hosts = {name: cleanup.enter_context(Host(folder / name, folder / "own")) for name in "ab"}
        workspaces = {"folder": folder / "own", "store": folder / "store"}
        stack = cleanup.enter_context(
            Cluster(folder, for_hosts=True, workspaces=workspaces, lease=2, lost_after=4)
        )
        workers = {name: stack.worker("shell", host=host, wait=False) for name, host in hosts.items()}
        for worker in workers.values():
            worker.until_logged("is ready")
        client = stack.client()
        agents = [_Agent(client, random.Random(f"{seed}/{number}"), problems) for number in range(runs)]

        def on(host):
            return [agent for agent in agents if (folder / host / agent.run.id / "number").is_symlink()]

        def let_all_work():
            enough = [agent.calls + _CALLS_BETWEEN_FAULTS for agent in agents]
            until(
                lambda: is_over() or all(each.calls >= n for each, n in zip(agents, enough, strict=True)), 120
            )

        def is_over():
            return problems or any(each.done() for each in working)

        def drain(host):
            workers[host].stop(signal.SIGTERM)
            let_all_work()
            workers[host] = stack.worker("shell", host=hosts[host])
            until(lambda: is_over() or not on(host))  # Its stale copies are deleted.

        def kill(host):
            for agent in on(host):
                agent.may_be_lost = True
            for pid in (*workers[host].descendants()[:1], workers[host].pid):  # Its guardian cannot tell.
                psutil.Process(pid).kill()
            let_all_work()
            workers[host] = stack.worker("shell", host=hosts[host])

        with ThreadPoolExecutor(runs) as threads:
            working = [threads.submit(agent.work, stop) for agent in agents]
            try:
                for fault in (drain, kill) * rounds:
                    let_all_work()
                    if not is_over():
                        fault(dice.choice([host for host in hosts if on(host)]))
            finally:
                stop.set()
        for agent, worked in zip(agents, working, strict=True):
            worked.result()
            agent.run.close()
        with suppress(AssertionError):
            until(lambda: problems or not any(folder.glob("[ab]/*")))
        return problems or [f"{left} outlived its run" for left in folder.glob("[ab]/*")]

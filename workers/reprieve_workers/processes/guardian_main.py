"""The guardian process. It kills every tree when its owner dies or freezes, and any that is overdue.

It has one thread and imports none of the user's code, so that forking it is safe.
"""

import gc
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

from reprieve_workers.processes.family import Census, needing_ctrl_c, signal_all
from reprieve_workers.processes.host_view import HostView, fork_inside
from reprieve_workers.processes.keeper import FIXED_NUMBERS, adopt_orphans, keep, report, report_failure
from reprieve_workers.processes.meter import Meter
from reprieve_workers.processes.priority import lower_sessions
from reprieve_workers.processes.requests import receive_request
from reprieve_workers.processes.spares import Spares

_KILL_AGAIN_AFTER = 0.05
_LAST_GRACE = 1.0
# Killing a git hook while it restores files would lose them, so even a hurried stop allows it this long.
_HOOK_GRACE = 2.0
_LONGEST_SLEEP = 1.0
_BUSY_SHARE = 0.03
_SAMPLING_SHARE = 0.015


class _Tree:
    def __init__(self, id: int, keeper: int, low: bool, first: int, cpu_before: float = 0) -> None:
        self.id, self.keeper, self.low = id, keeper, low
        self.first = first
        """Its sandbox's process 1, or 0."""
        self.program = 0
        self.overdue_at = self.kill_at = math.inf
        self.needs_term = False
        self.spared_until = 0.0
        self.meter = Meter(keeper)
        self.meter.cpu = cpu_before

    def stop(self, grace: float) -> None:
        self.needs_term = self.needs_term or self.kill_at == math.inf
        self.kill_at = max(min(self.kill_at, time.monotonic() + grace), self.spared_until)

    def ask_to_end(self, family: list[int], group: list[int]) -> None:
        if interrupted := needing_ctrl_c(family):
            self.spared_until = time.monotonic() + _HOOK_GRACE
            self.kill_at = max(self.kill_at, self.spared_until)
            group = []  # A TERM for the process group would reach the hooks too.
        # Parents go first, so that a shell cannot see its child end and run its next command.
        for pid in family + group:
            signal_all([pid], signal.SIGINT if pid in interrupted else signal.SIGTERM)
        signal_all(family + group, signal.SIGCONT)
        self.needs_term = False


class _Guardian:
    def __init__(self, requests: socket.socket, events: int) -> None:
        self._requests, self._events = requests, events
        self._trees: dict[int, _Tree] = {}
        self._holds: dict[int, int] = {}
        """For each tree in a sandbox. If our owner dies, that must last until the tree has had its grace."""
        self._spares = Spares()
        self._pid = os.getpid()
        self._owner_alive = True
        self._frozen_at = math.inf
        self._at_death: dict[str, Any] | None = None
        self._death_notice: subprocess.Popen[bytes] | None = None
        self._sampled_at = self._sample_at = 0.0
        self._signals, self._signal_sink = socket.socketpair()
        self._signal_sink.setblocking(False)

    def serve(self) -> None:
        signal.set_wakeup_fd(self._signal_sink.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # The guardian exits only after its owner.
        while self._owner_alive or self._trees:
            sources = [self._signals, self._spares.offers, *([self._requests] if self._owner_alive else [])]
            asleep_at = time.monotonic()
            ready = select.select(sources, [], [], self._time_to_next_duty())[0]
            # If we were frozen too, the whole machine was, and that time is not held against the owner.
            self._frozen_at += max(0, time.monotonic() - asleep_at - _LONGEST_SLEEP)
            if self._spares.offers in ready:
                for id in self._spares.hear_offers():
                    self._trees.pop(id, None)
            if self._signals in ready:
                self._signals.recv(4096)
                self._reap()
            if self._requests in ready:
                self._read_requests()
            # A request that is still unread may lift a deadline.
            if not (self._owner_alive and select.select([self._requests], [], [], 0)[0]):
                self._stop_what_is_late()
            self._signal_what_is_due()
            for id in self._holds.keys() - self._trees.keys():
                os.close(self._holds.pop(id))
        signal.set_wakeup_fd(-1)
        self._spares.dismiss()

    def _time_to_next_duty(self) -> float:
        moments = (
            min(tree.overdue_at, 0 if tree.needs_term else tree.kill_at) for tree in self._trees.values()
        )
        return min(max(min([self._frozen_at, *moments]) - time.monotonic(), 0.005), _LONGEST_SLEEP)

    def _read_requests(self) -> None:
        """Up to one start. On a busy machine new commands may never stop coming, and kills must not wait."""
        while select.select([self._requests], [], [], 0)[0]:
            try:
                body, descriptors = receive_request(self._requests)
            except OSError:
                self._owner_alive, self._frozen_at = False, math.inf
                self._stop_all()
                self._start_death_notice()
                return
            request = json.loads(body)
            self._frozen_at = time.monotonic() + request["frozen_limit"]
            if request["do"] == "spawn":
                self._spawn(request, body, descriptors)
                return
            self._carry_out(request)

    def _carry_out(self, request: dict[str, Any]) -> None:
        if request["do"] == "stop":
            if tree := self._trees.get(request["id"]):
                tree.program = request["program"]
                tree.stop(request["grace"])
        elif request["do"] == "watch":
            if tree := self._trees.get(request["id"]):
                tree.overdue_at = time.monotonic() + request["seconds"]
        elif request["do"] == "at_death":
            self._at_death = request["program"]
        else:
            watched = dict(request["watched"])
            for tree in self._trees.values():
                tree.overdue_at = time.monotonic() + watched.get(tree.id, math.inf)
            if watched and time.monotonic() >= self._sample_at:
                self._sample_cpu([self._trees[id] for id in watched if id in self._trees])

    def _start_death_notice(self) -> None:
        if program := self._at_death:
            with suppress(OSError):
                notice = subprocess.Popen(program["argv"], env=program["env"], stdin=subprocess.PIPE)
                self._death_notice = notice
                assert notice.stdin
                notice.stdin.write(program["input"].encode())
                notice.stdin.flush()

    def _spawn(self, request: dict[str, Any], body: bytes, descriptors: list[int]) -> None:
        id, module, low = request["id"], request["module"], request["low"]
        if module:
            _preload(module)
        inside = request["namespaces"] or {"id": 0, "first": 0, "is_server": False}
        if request["namespaces"]:
            self._holds[id] = descriptors.pop()
        is_plain = not (module or inside["is_server"])
        if is_plain and (spare := self._spares.employ(body, descriptors, low, inside["id"])):
            self._trees[id] = _Tree(id, spare.pid, low, inside["first"], spare.cpu)
        elif keeper := self._fork_keeper(request, descriptors):
            self._trees[id] = _Tree(id, keeper, low, inside["first"])
        for descriptor in descriptors:
            os.close(descriptor)

    def _fork_keeper(self, request: dict[str, Any], descriptors: list[int]) -> int | None:
        inside = request["namespaces"]
        try:
            keeper, host = (
                fork_inside(inside["first"], descriptors[-1], inside["is_server"])
                if inside
                else (os.fork(), HostView())
            )
        except OSError as error:
            report_failure(self._events, request["id"], error)
            report(self._events, "gone", request["id"])
            return None
        if keeper:
            return keeper
        signal.set_wakeup_fd(-1)
        for end in (self._requests, self._signals, self._signal_sink):
            end.close()
        for descriptor in (*self._holds.values(), *FIXED_NUMBERS):
            os.close(descriptor)
        return keep(request, descriptors, self._events, self._spares, host, self._pid)

    def _reap(self) -> None:
        by_keeper = {tree.keeper: tree for tree in self._trees.values()}
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._spares.forget(ended[0])
                if tree := by_keeper.pop(ended[0], None):
                    if ended[1]:
                        keepers = [*by_keeper, *(spare.pid for spare in self._spares.waiting)]
                        self._kill_strays(tree.first or self._pid, keepers)
                    del self._trees[tree.id]
                    report(self._events, "gone", tree.id)

    def _kill_strays(self, adopter: int, keepers: list[int]) -> None:
        """Kill the processes that we, or a sandbox's process 1, adopted because their keeper was killed."""
        killed = {self._death_notice.pid} if self._death_notice else set()
        while True:
            below = Census(thorough=True).below
            strays = set(below(adopter)).difference(killed, keepers, *map(below, keepers))
            if not strays:
                return
            signal_all(strays, signal.SIGKILL)
            killed |= strays

    def _stop_all(self) -> None:
        for tree in self._trees.values():
            tree.stop(_LAST_GRACE)

    def _stop_what_is_late(self) -> None:
        now = time.monotonic()
        if now >= self._frozen_at:
            self._frozen_at = math.inf
            report(self._events, "frozen", max(self._trees, default=0))
            self._stop_all()
        for tree in self._trees.values():
            if now >= tree.overdue_at:
                tree.overdue_at = math.inf
                report(self._events, "overdue", tree.id)
                tree.stop(_LAST_GRACE)

    def _signal_what_is_due(self) -> None:
        now = time.monotonic()
        due = [tree for tree in self._trees.values() if tree.needs_term or now >= tree.kill_at]
        # TERM is sent once, so it must miss nobody. KILL is repeated until nobody is left.
        census = Census(thorough=any(tree.needs_term for tree in due))
        for tree in due:
            family = census.below(tree.keeper)
            group = [-tree.program] if tree.program and sys.platform != "linux" else []
            # With no family, the keeper has yet to start the program.
            if tree.needs_term and (family or group):
                tree.ask_to_end(family, group)
            if now >= tree.kill_at:
                # A signal for a group also reaches the children that its members have had since the census.
                signal_all(_groups_of(family, tree.keeper) + family + group, signal.SIGKILL)
                signal_all([tree.keeper], signal.SIGCONT)
                tree.kill_at, tree.needs_term = time.monotonic() + _KILL_AGAIN_AFTER, False

    def _sample_cpu(self, trees: list[_Tree]) -> None:
        began, cpu_before = time.monotonic(), time.process_time()
        # The kernel counts in ticks of 10 ms, and a lone tick is no sign of work.
        threshold = max(0.015, _BUSY_SHARE * min(began - self._sampled_at, 2))
        census = Census()
        for tree in trees:
            before = tree.meter.cpu
            if tree.meter.stirred():
                tree.meter.read(census)
            if tree.meter.cpu - before > threshold:
                report(self._events, "busy", tree.id)
                if tree.low:
                    lower_sessions(tree.meter.depths)  # It may have begun more.
        self._sampled_at = began
        self._sample_at = began + (time.process_time() - cpu_before) / _SAMPLING_SHARE


def _groups_of(family: list[int], keeper: int) -> list[int]:
    """As `kill` names them. A program that has only just been forked is still in its keeper's."""
    with suppress(OSError):
        groups, spared = set(), {0, 1, os.getpgid(keeper)}
        for pid in family:
            with suppress(OSError):
                groups.add(os.getpgid(pid))
        return [-group for group in groups - spared]
    return []


def _preload(module: str) -> None:
    """Its forks then share what it imports. If that fails, each fork fails again, where it is heard."""
    if module not in sys.modules:
        gc.disable()
        with suppress(Exception):
            import_module(module)
        gc.freeze()
        gc.enable()


def _clear_of_fixed_numbers(inherited: list[int]) -> list[int]:
    """Returns low copies of these, and fills the fixed numbers so that nothing of ours can ever get one."""
    copies = list(map(os.dup, inherited))
    for descriptor in inherited:
        os.close(descriptor)
    for number in FIXED_NUMBERS:
        os.dup2(0, number, inheritable=False)
    return copies


if __name__ == "__main__":
    adopt_orphans()
    request_fd, event_fd = _clear_of_fixed_numbers(list(map(int, sys.argv[1:])))
    gc.freeze()  # A collection would touch, and so copy, pages that keepers share.
    _Guardian(socket.socket(fileno=request_fd), event_fd).serve()

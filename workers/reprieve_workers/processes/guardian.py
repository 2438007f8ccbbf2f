"""Starts and stops programs through a guardian process. The process that uses this is its "owner"."""

import asyncio
import itertools
import json
import logging
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from reprieve_scheduler.forks import close_in_forks
from reprieve_workers.processes.confinement import Confinement, make_ruleset
from reprieve_workers.processes.family import Census, signal_all
from reprieve_workers.processes.inspector import name_of_descriptor
from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.processes.open_files import require_enough_files
from reprieve_workers.processes.requests import send_request
from reprieve_workers.processes.usage import Tally

log = logging.getLogger("reprieve.worker")

EXTRA_FD = 97
"""A descriptor that commands are unlikely to use for themselves."""

_PULSE_EVERY = 0.4
# The owner enforces limits itself. The guardian steps in only when it is this late.
_OVERDUE_AFTER = 1.0


class Tree:
    """A program and everything it spawns."""

    def __init__(self, guardian: "Guardian", id: int) -> None:
        self._guardian = guardian
        self.id = id
        self.pid = self.keeper = 0
        """As the host numbers them."""
        self.namespaces: Namespaces | None = None
        self.input: str | None = None
        """The kernel's name for the terminal or pipe that it was given to read."""
        self.exit_code: int | None = None
        """Negative for a signal."""
        self.start_error: OSError | None = None
        self.killed_for: Literal["overdue", "frozen", "unguarded"] | None = None
        self.exited = asyncio.Event()
        """The program itself has ended."""
        self.gone = asyncio.Event()
        """No process of the tree is left."""
        self.tally = Tally()
        self.deadline = math.inf
        self.on_busy: Callable[[], None] | None = None

    def watch(self, deadline: float, on_busy: Callable[[], None] | None) -> None:
        """Have the tree killed at a monotonic deadline even if we freeze, and hear when it uses CPU."""
        soonest, self.deadline, self.on_busy = min(self.deadline, deadline), deadline, on_busy
        # The next pulse sets or lifts the deadline too, but we might freeze before it.
        if soonest - time.monotonic() < self._guardian.frozen_limit:
            self._guardian.send({"do": "watch", "id": self.id, "seconds": self.overdue_in()})

    def unwatch(self) -> None:
        self.watch(math.inf, None)

    def overdue_in(self) -> float:
        return self.deadline - time.monotonic() + _OVERDUE_AFTER

    def signal(self, number: int) -> None:
        """Signal the program alone."""
        if self.pid and not self.exited.is_set():
            signal_all([self.pid], number)

    def describe_end(self) -> str:
        if self.start_error:
            return f"could not start: {self.start_error.strerror}"
        return _describe_exit(self.exit_code or 0)

    def begin_stop(self, grace: float) -> None:
        """TERM for the whole tree, or INT for git and its hooks, and KILL after `grace` seconds."""
        if not self.gone.is_set():
            self._guardian.send({"do": "stop", "id": self.id, "grace": grace, "program": self.pid})

    async def stop(self, grace: float) -> None:
        self.begin_stop(grace)
        # A process stuck in the kernel cannot be killed, and must not hold up its call for ever.
        with suppress(TimeoutError):
            await asyncio.wait_for(self.gone.wait(), grace + 10)


class Guardian:
    def __init__(self) -> None:
        require_enough_files()
        self.frozen_limit = math.inf
        """How long this process may be frozen before its trees are killed."""
        self._trees: dict[int, Tree] = {}
        self._at_death: dict[str, Any] | None = None
        self._ids = itertools.count(1)
        self._loop = asyncio.get_running_loop()
        self._start()
        self._pulsing = asyncio.create_task(self._keep_pulsing())

    def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | str,
        fds: Mapping[int, int],
        memory: int | None = None,
        low: bool = False,
        expendable: bool = True,
        module: str | None = None,
        confinement: Confinement | Namespaces | None = None,
        is_server: bool = False,
    ) -> Tree:
        """`fds` maps the program's descriptors to ours, which we may close afterwards.

        With `module`, which must be ours, the program is a fork that calls that module's `main` with `argv`.
        In namespaces, the other programs there cannot see one that `is_server`.
        If the program cannot start, the tree ends at once with `start_error` set.
        """
        if not module and "/" not in argv[0]:
            argv = [shutil.which(argv[0], path=env.get("PATH")) or argv[0], *argv[1:]]
        tree = Tree(self, next(self._ids))
        tree.input = name_of_descriptor(fds[0]) if 0 in fds else None
        tree.namespaces = confinement if isinstance(confinement, Namespaces) else None
        try:
            keys, confined = _way_into(confinement, is_server)
        except OSError as error:
            tree.start_error = error
            _end(tree)
            return tree
        self._trees[tree.id] = tree
        request = {
            "do": "spawn",
            "id": tree.id,
            "argv": list(argv),
            "module": module,
            "env": dict(env),
            "cwd": str(cwd),
            "sandbox": None,
            "namespaces": None,
            **confined,
            "targets": list(fds),
            "memory": memory,
            "low": low,
            "expendable": expendable,
        }
        self.send(request, [*fds.values(), *keys])
        for key in keys:
            os.close(key)
        return tree

    def trees_in(self, *namespaces: Namespaces) -> list[Tree]:
        wanted = set(namespaces)
        return [tree for tree in self._trees.values() if tree.namespaces in wanted]

    def send(self, request: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        body = json.dumps(request | {"frozen_limit": self.frozen_limit}).encode()
        try:
            send_request(self._socket, body, descriptors)
        except OSError:
            self._process.kill()  # The guardian is dead or stuck. When its socket closes, _replace runs.

    def run_at_our_death(self, argv: list[str], input: str) -> None:
        """If we die without closing, the guardian starts this. Its input ends once our trees are gone."""
        self._at_death = {"argv": argv, "env": dict(os.environ), "input": input}
        self.send({"do": "at_death", "program": self._at_death})

    async def close(self) -> None:
        """Ends every tree that is left."""
        self._pulsing.cancel()
        self.send({"do": "at_death", "program": None})
        self._loop.remove_reader(self._socket)
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, 10)
        self._loop.remove_reader(self._events)
        os.close(self._events)

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        close_in_forks(self._socket.fileno())
        self._socket.settimeout(10)
        self._events, event_sink = os.pipe()
        os.set_blocking(self._events, False)
        self._unread = b""
        arguments = map(str, (theirs.fileno(), event_sink))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "reprieve_workers.processes.guardian_main", *arguments],
            pass_fds=(theirs.fileno(), event_sink),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env={
                name: value
                for name, value in os.environ.items()
                if name.startswith(("PYTHON", "LANG", "LC_", "LD_", "DYLD_"))
            },
            start_new_session=True,  # A signal to the owner's process group must not reach it.
        )
        theirs.close()
        os.close(event_sink)
        self._loop.add_reader(self._events, self._read_events)
        self._loop.add_reader(self._socket, self._replace)

    def _replace(self) -> None:
        log.error("the guardian process died: ending its processes and starting another")
        cause = f"its guardian process {_describe_exit(self._process.wait())}"
        self._read_events()
        self._loop.remove_reader(self._socket)
        self._loop.remove_reader(self._events)
        self._socket.close()
        os.close(self._events)
        trees, self._trees = list(self._trees.values()), {}
        census = Census(thorough=True)
        for tree in trees:
            signal_all(census.below(tree.keeper) if tree.keeper else (), signal.SIGKILL)
            tree.killed_for = "unguarded"
            if not tree.pid:
                tree.start_error = tree.start_error or OSError(None, cause)
            _end(tree)
        self._start()
        self.send({"do": "at_death", "program": self._at_death})

    async def _keep_pulsing(self) -> None:
        while True:
            await asyncio.sleep(_PULSE_EVERY)
            watched = [(tree.id, tree.overdue_in()) for tree in self._trees.values() if tree.on_busy]
            self.send({"do": "pulse", "watched": watched})

    def _read_events(self) -> None:
        with suppress(BlockingIOError):
            *lines, self._unread = (self._unread + os.read(self._events, 65536)).split(b"\n")
            for line in lines:
                kind, id, *words = line.decode().split()
                if kind != "failed":
                    self._hear(kind, int(id), *map(int, words))
                elif tree := self._trees.get(int(id)):
                    tree.start_error = OSError(None, " ".join(words))

    def _hear(self, kind: str, id: int, number: int = 0, detail: int = 0, *used: int) -> None:
        if kind == "frozen":
            for other in self._trees.values():
                if other.id <= id and not other.exited.is_set():
                    other.killed_for = other.killed_for or "frozen"
        elif not (tree := self._trees.get(id)):
            return
        elif kind == "started":
            tree.pid, tree.keeper = number, detail
        elif kind == "used":
            tree.tally.note(number, detail)
        elif kind == "exited":
            tree.exit_code = number
            tree.tally.note(*used)
            tree.exited.set()
            if not detail:  # It left nothing running.
                _end(self._trees.pop(id))
        elif kind == "gone":
            _end(self._trees.pop(id))
        elif kind == "overdue":
            tree.killed_for = tree.killed_for or "overdue"
        elif tree.on_busy:
            tree.on_busy()


def _way_into(
    confinement: Confinement | Namespaces | None, is_server: bool
) -> tuple[list[int], dict[str, Any]]:
    """New descriptors that the keeper needs, and what a request says of them."""
    if not confinement:
        return [], {}
    if isinstance(confinement, Confinement):
        return [make_ruleset(confinement.grants)], {"sandbox": {"network": confinement.network}}
    if confinement.hold < 0 or confinement.has_ended():
        raise OSError(None, "the run's sandbox has ended")
    facts = {name: getattr(confinement, name) for name in ("id", "first", "covers", "network")}
    return [os.dup(confinement.pidfd), os.dup(confinement.hold)], {
        "namespaces": facts | {"is_server": is_server}
    }


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"


def _end(tree: Tree) -> None:
    if tree.exit_code is None:
        tree.exit_code = -signal.SIGKILL
    tree.exited.set()
    tree.gone.set()

"""Keepers that have finished one tree and wait for another. A new one costs more than most commands."""

import os
import signal
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from reprieve_workers.processes.requests import send_request

_MOST_KEPT, _MOST_KEPT_IN_SANDBOXES = 4, 32
_SEND_WITHIN = 1
_OFFER = struct.Struct("qid?q")


class Spare(NamedTuple):
    pid: int
    cpu: float
    """The seconds that it and its earlier trees have used."""
    low: bool
    """Niceness cannot be undone, so it serves only calls of the priority that it began with."""
    sandbox: int
    """The id of the namespaces that it has entered, or 0."""
    channel: socket.socket


class Spares:
    def __init__(self) -> None:
        self.offers, self._outlet = socket.socketpair(type=socket.SOCK_DGRAM)
        self.offers.setblocking(False)
        self.waiting: list[Spare] = []

    def hear_offers(self) -> list[int]:
        """In the guardian. Returns the ids of the trees that have ended."""
        ended = []
        with suppress(BlockingIOError):
            while True:
                message, descriptors, _, _ = socket.recv_fds(self.offers, _OFFER.size, 1)
                tree, pid, cpu, low, sandbox = _OFFER.unpack(message)
                ended.append(tree)
                self.waiting += [
                    Spare(pid, cpu, low, sandbox, socket.socket(fileno=each)) for each in descriptors
                ]
                alike = [each for each in self.waiting if each.sandbox == sandbox]
                inside = [each for each in self.waiting if each.sandbox]
                if len(alike) > (1 if sandbox else _MOST_KEPT):
                    self.forget(alike[0].pid)
                elif len(inside) > _MOST_KEPT_IN_SANDBOXES:
                    self.forget(inside[0].pid)
        return ended

    def forget(self, pid: int) -> None:
        """In the guardian. If that is a spare, it exits."""
        for spare in [each for each in self.waiting if each.pid == pid]:
            self.waiting.remove(spare)
            spare.channel.close()

    def employ(
        self, body: bytes, descriptors: list[int], low: bool = False, sandbox: int = 0
    ) -> Spare | None:
        """In the guardian. Passes a request to a spare keeper, if there is one that still listens."""
        for spare in [each for each in reversed(self.waiting) if (each.low, each.sandbox) == (low, sandbox)]:
            self.waiting.remove(spare)
            with spare.channel:
                spare.channel.settimeout(_SEND_WITHIN)
                try:
                    send_request(spare.channel, body, descriptors)
                except OSError:
                    continue
                return spare
        return None

    def dismiss(self) -> None:
        """In the guardian, as it leaves."""
        for spare in self.waiting:
            with suppress(ChildProcessError):
                if not os.waitpid(spare.pid, os.WNOHANG)[0]:  # It is still our child, so its pid is its own.
                    os.kill(spare.pid, signal.SIGKILL)
                    os.waitpid(spare.pid, 0)

    def become_keeper(self) -> None:
        """In a new keeper, which must not hold the guardian's ends open."""
        for end in (self.offers, *(spare.channel for spare in self.waiting)):
            end.close()

    def offer(self, tree: int, pid: int, low: bool = False, sandbox: int = 0) -> socket.socket:
        """In a keeper. Its next request will arrive on the socket that this returns."""
        ours, theirs = socket.socketpair()
        with theirs:
            message = _OFFER.pack(tree, pid, sum(os.times()[:4]), low, sandbox)
            socket.send_fds(self._outlet, [message], [theirs.fileno()])
        return ours

    def close(self) -> None:
        self._outlet.close()

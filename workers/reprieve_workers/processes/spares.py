"""Keepers that have finished one tree and wait for another. A new one costs more than most commands."""

import os
import signal
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from reprieve_workers.processes.requests import send_request

_MOST_KEPT = 4
_SEND_WITHIN = 1
_OFFER = struct.Struct("qid?")


class Spare(NamedTuple):
    pid: int
    cpu: float
    """The seconds that it and its earlier trees have used."""
    low: bool
    """Niceness cannot be undone, so it serves only calls of the priority that it began with."""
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
                tree, pid, cpu, low = _OFFER.unpack(message)
                ended.append(tree)
                self.waiting += [Spare(pid, cpu, low, socket.socket(fileno=each)) for each in descriptors]
                if len(self.waiting) > _MOST_KEPT:
                    self.waiting.pop(0).channel.close()  # At which it exits.
        return ended

    def employ(self, body: bytes, descriptors: list[int], low: bool = False) -> Spare | None:
        """In the guardian. Passes a request to a spare keeper, if there is one that still listens."""
        for spare in [each for each in reversed(self.waiting) if each.low == low]:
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

    def offer(self, tree: int, low: bool = False) -> socket.socket:
        """In a keeper. Its next request will arrive on the socket that this returns."""
        ours, theirs = socket.socketpair()
        with theirs:
            message = _OFFER.pack(tree, os.getpid(), sum(os.times()[:4]), low)
            socket.send_fds(self._outlet, [message], [theirs.fileno()])
        return ours

    def close(self) -> None:
        self._outlet.close()

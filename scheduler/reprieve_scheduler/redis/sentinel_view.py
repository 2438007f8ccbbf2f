"""How many replicas Sentinel finds healthy, and when a fall in that number can be believed."""

import asyncio
import math
import time

from reprieve_scheduler.errors import ReprieveError, Unreachable
from reprieve_scheduler.redis.link import Link

_LOOK_EVERY = 0.25

_Instance = dict[bytes, bytes]


class SentinelView:
    """In a partition, replicas look dead from the primary's side while the other side promotes one.

    So a replica is given up only once Sentinel has since heard from the primary, and from so many other
    Sentinels that the rest could not elect a leader. While no Sentinel can tell, the last view stands.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._primary: tuple[str, int] | None = None
        self._healthy = 1
        self._doubted: tuple[int, float] | None = None
        """A lower number than `_healthy`, and since when Sentinel has given it."""
        self._first_look: asyncio.Task[None] | None = None
        self.trouble: str | None = None
        """Why no Sentinel can tell at present."""

    async def follow(self) -> None:
        """Returns once Sentinel has been asked. It is asked again until the link closes."""
        if not self._first_look:
            self._first_look = self._link.start(self._look())
            self._link.start(self._keep_looking())
        await asyncio.shield(self._first_look)

    @property
    def healthy(self) -> int:
        is_ours = self._primary == (self._link.address.host, self._link.address.port)
        # That a new primary is alone is no reason to trust the one that it deposed.
        return self._healthy if is_ours else max(1, self._healthy)

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            await self._look()

    async def _look(self) -> None:
        try:
            await self._link.from_a_sentinel(self._ask)
            self.trouble = None
        except ReprieveError as error:
            self.trouble = str(error)

    async def _ask(self, sentinel: Link) -> None:
        asked_at, name = time.monotonic(), self._link.address.master
        about_primary, about_replicas, about_peers = await asyncio.gather(
            *(sentinel.require("SENTINEL", topic, name) for topic in ("MASTER", "REPLICAS", "SENTINELS"))
        )
        primary, replicas = _fields(about_primary), list(map(_fields, about_replicas))
        peers = sorted(_silence(_fields(each)) for each in about_peers)
        peers_silence = max(peers[: len(peers) // 2], default=0) if replicas else 0
        if peers_silence == math.inf:
            raise Unreachable(f"Sentinel at {sentinel.address} is cut off from most others")
        if self._primary != (address := (primary[b"ip"].decode(), int(primary[b"port"]))):
            self._primary, self._healthy, self._doubted = address, max(1, self._healthy), None

        ailing = [each for each in replicas if not _is_healthy(each)]
        healthy = len(replicas) - len(ailing)
        if not self._doubted or self._doubted[0] != healthy:
            down_for = min((int(each.get(b"s-down-time", 0)) / 1000 for each in ailing), default=0)
            self._doubted = healthy, time.monotonic() - down_for
        all_heard_at = asked_at - max(_silence(primary), peers_silence)
        if healthy >= self._healthy or not replicas or all_heard_at > self._doubted[1]:
            self._healthy, self._doubted = healthy, None


def _fields(flat: list[bytes]) -> _Instance:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _silence(instance: _Instance) -> float:
    """Seconds since it answered Sentinel's ping. Infinite if it is down, or a primary being replaced."""
    if {b"s_down", b"disconnected", b"failover_in_progress"} & set(instance[b"flags"].split(b",")):
        return math.inf
    return int(instance[b"last-ok-ping-reply"]) / 1000


def _is_healthy(replica: _Instance) -> bool:
    return _silence(replica) < math.inf and replica[b"master-link-status"] == b"ok"

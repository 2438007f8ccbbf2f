"""What a worker can see of a call's processes, as plain values."""

from dataclasses import dataclass, replace
from typing import Literal

ChannelKind = Literal["input", "pipe", "fifo", "lock", "listener", "connecting", "connection"]
ThreadState = Literal[
    "running",
    "stopped",  # By a signal or a debugger.
    "sleep",
    "child",  # Waiting for a process that it started.
    "read",  # Also accepting a connection, and opening a FIFO.
    "write",
    "poll",  # Waiting for any of several channels, as an event loop does.
    "lock",
    "unknown",  # Blocked in some other way, or not readable.
]


@dataclass(frozen=True, slots=True)
class Signs:
    """Running totals, whose growth shows work."""

    pids: frozenset[int] = frozenset()
    cpu: float = 0
    """Seconds."""
    io: int = 0
    """Bytes read and written."""
    stored: int = 0
    """Bytes written to disk."""
    traffic: int = 0
    """Bytes that its open TCP connections have carried."""
    pages: int = 0
    """Page faults, and pages in memory."""
    output: int = 0
    """Characters of output. A line that is still being redrawn, such as a progress meter, is left out."""
    inputs: int = 0
    """How many times it has been sent input."""

    def plus(self, other: "Signs", since: "Signs | None" = None) -> "Signs":
        """With what `other` has used added, or with what it has used `since` an earlier reading of it."""
        since = since or Signs()
        return replace(
            self,
            cpu=self.cpu + other.cpu - since.cpu,
            io=self.io + other.io - since.io,
            stored=self.stored + other.stored - since.stored,
            traffic=self.traffic + other.traffic - since.traffic,
            pages=self.pages + other.pages - since.pages,
        )


@dataclass(frozen=True, slots=True)
class Channel:
    """Something that a thread waits on. `input` is the call's own terminal or open input."""

    kind: ChannelKind
    name: str = ""
    """A path, a listener's address, or a connection's peer."""
    holder: str = ""
    """Who has a lock."""
    accepted: bool = False
    """The connection came in through a listening socket."""
    idle: float | None = None
    """Seconds since the connection carried data, where the kernel says."""
    far_end: str = ""
    """What the kernel calls the open file that a process at its other end holds."""
    traffic: int = 0
    """Bytes that the connection has carried."""
    is_tcp: bool = False
    """The listener has a port rather than a path."""


@dataclass(frozen=True, slots=True)
class Thread:
    state: ThreadState
    channels: tuple[Channel, ...] = ()
    seconds: float = 0
    """How long a sleep is."""
    id: int = 0
    naps: int = 0
    """How many times it has gone to sleep."""


@dataclass(frozen=True, slots=True)
class Process:
    name: str
    depth: int
    """1 for the call's own program, 2 for its children, and so on."""
    threads: tuple[Thread, ...]
    """The main thread comes first."""

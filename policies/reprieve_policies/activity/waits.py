"""Names what a silent call is waiting on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Literal

from reprieve_policies.activity.evidence import Channel, Process, Thread

WaitKind = Literal["input", "listening", "lock", "pipe", "other", "network", "timer"]

# Event loops and retry loops sleep for up to a second at a time. A longer sleep is what the program came for.
_LONGEST_TICK = 1.0
_LONGEST_DETAIL = 120
_MOST_ADDRESSES = 3


@dataclass(frozen=True, slots=True)
class WaitingOn:
    """What a call that has stopped working is waiting on."""

    kind: WaitKind
    process: str | None = None
    """The innermost command, such as `python manage.py`. None where processes cannot be read."""
    detail: str | None = None
    """The prompt, the address, the path or the peer."""


class Cause(IntEnum):
    """A call's threads wait on many things at once. The first of these that is present explains the rest.

    Something that will end by itself comes before whatever may be queued behind it: in `yes | sleep 9` the
    pipe is full only because of the sleep.
    """

    INPUT = auto()
    SLEEP = auto()
    NETWORK = auto()
    LOCK = auto()
    PIPE = auto()
    LISTENER = auto()
    STOPPED = auto()
    TICK = auto()
    UNKNOWN = auto()
    RELATIVE = auto()  # Another of the call's own processes: a child, or the other end of a pipeline.


_KINDS: dict[Cause, WaitKind] = {
    Cause.INPUT: "input",
    Cause.SLEEP: "timer",
    Cause.NETWORK: "network",
    Cause.LOCK: "lock",
    Cause.PIPE: "pipe",
    Cause.LISTENER: "listening",
    Cause.TICK: "timer",
}


@dataclass(frozen=True, slots=True)
class Wait:
    cause: Cause
    on: WaitingOn
    network_idle: float | None = None
    """Seconds since any connection that it waits on carried data."""


def find_wait(processes: Sequence[Process], last_line: str = "") -> Wait | None:
    """None if some thread is running. With no processes to go by, nothing is claimed about the cause."""
    if any(thread.state == "running" for process in processes for thread in process.threads):
        return None
    found = [(cause, process, channel) for process in processes for cause, channel in _causes(process)]
    if not found:
        return Wait(Cause.UNKNOWN, WaitingOn("other"))
    cause, process, channel = min(found, key=lambda each: (each[0], -each[1].depth))
    alike = [each for other, _, each in found if other == cause and each]
    prompt = " ".join(last_line.split())[-_LONGEST_DETAIL:]
    detail = prompt if cause == Cause.INPUT else _detail(cause, channel, alike)
    idle = [each.idle for each in alike if each.idle is not None]
    on = WaitingOn(_KINDS.get(cause, "other"), process.name, detail or None)
    return Wait(cause, on, min(idle, default=None))


def _causes(process: Process) -> Iterator[tuple[Cause, Channel | None]]:
    serves = any(map(_listens, process.threads))
    for thread in process.threads:
        is_main = thread is process.threads[0]
        for channel in thread.channels:
            # A server's connections, to its clients or its database, are idle because it is.
            if channel.kind == "connection" and serves and (_listens(thread) or not is_main):
                continue
            if cause := _cause_of(thread, channel):
                yield cause, channel
        if thread.state == "sleep":
            yield Cause.SLEEP if is_main and thread.seconds > _LONGEST_TICK else Cause.TICK, None
        elif thread.state == "stopped":
            yield Cause.STOPPED, None
        elif is_main:
            reads_a_pipe = thread.state == "read" and any(each.kind == "pipe" for each in thread.channels)
            yield Cause.RELATIVE if thread.state == "child" or reads_a_pipe else Cause.UNKNOWN, None


def _listens(thread: Thread) -> bool:
    return any(channel.kind == "listener" for channel in thread.channels)


def _cause_of(thread: Thread, channel: Channel) -> Cause | None:
    match channel.kind, thread.state:
        case "input", "read" | "poll":
            return Cause.INPUT
        case "connecting" | "connection", _ if not channel.accepted:
            return Cause.NETWORK
        case "lock", _:
            return Cause.LOCK
        case ("fifo", "read" | "write") | ("pipe", "write"):
            return Cause.PIPE
        case "listener", _:
            return Cause.LISTENER
    return None


def _detail(cause: Cause, channel: Channel | None, alike: list[Channel]) -> str:
    if cause == Cause.STOPPED:
        return "stopped by a signal"
    if not channel:
        return ""
    if cause == Cause.LISTENER:
        return ", ".join(sorted({each.name for each in alike})[:_MOST_ADDRESSES])
    if channel.kind == "pipe":
        return "a full pipe"
    name = channel.name if len(channel.name) <= _LONGEST_DETAIL else f"…{channel.name[-_LONGEST_DETAIL:]}"
    return f"{name}, held by {channel.holder}" if channel.holder else name

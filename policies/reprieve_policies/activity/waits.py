"""Names what a silent call is waiting on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Literal, NamedTuple

from reprieve_policies.activity.evidence import Channel, Process, Thread

WaitKind = Literal["input", "listening", "lock", "pipe", "other", "network", "timer", "spinning", "polling"]
LOOPS = ("spinning", "polling")
# Where the worker cannot see what a call waits on, only a long silence says anything.
SUSPECT_SILENCE = 60

# Event loops and retry loops sleep for up to a second at a time. A longer sleep is what the program came for.
_LONGEST_TICK = 1.0
_LONGEST_DETAIL = 120
_MOST_ADDRESSES = 3


@dataclass(frozen=True, slots=True)
class WaitingOn:
    """What a call that has stopped working is waiting on."""

    kind: WaitKind
    """`input`, `listening`, `lock`, `pipe`, `network`, `timer` or `other`; or a loop.

    A loop is `spinning` if it uses CPU with no output or I/O, and `polling` if it keeps waking.
    """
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
class Sleeper:
    """A thread that waits only for time to pass, as far as can be seen. It is equal until it has woken."""

    process: str
    thread: int
    naps: int
    by_script: bool = False
    """It is the `sleep` program, and `process` is the script that runs it."""


@dataclass(frozen=True, slots=True)
class Wait:
    cause: Cause
    on: WaitingOn
    network_idle: float | None = None
    """Seconds since any connection that it waits on carried data."""
    far_ends: frozenset[str] = frozenset()
    """Those of every connection, lock and FIFO that it waits on."""
    sleeper: Sleeper | None = None


class _Found(NamedTuple):
    cause: Cause
    process: Process
    thread: Thread
    channel: Channel | None = None


def find_wait(processes: Sequence[Process], last_line: str = "") -> Wait | None:
    """None if some thread is running. With no processes to go by, nothing is claimed about the cause."""
    if find_running(processes):
        return None
    found = [each for process in processes for each in _causes(process)]
    if not found:
        return Wait(Cause.UNKNOWN, WaitingOn("other"))
    found.sort(key=lambda each: (each.cause, -each.process.depth))
    cause, process, _, channel = found[0]
    alike = [each.channel for each in found if each.cause == cause and each.channel]
    prompt = " ".join(last_line.split())[-_LONGEST_DETAIL:]
    detail = prompt if cause == Cause.INPUT else _detail(cause, channel, alike)
    idle = [each.idle for each in alike if each.idle is not None]
    on = WaitingOn(_KINDS.get(cause, "other"), process.name, detail or None)
    far_ends = frozenset(each.channel.far_end for each in found if each.channel) - {""}
    return Wait(cause, on, min(idle, default=None), far_ends, _sleeper(found, processes))


def find_running(processes: Sequence[Process]) -> str | None:
    """The name of the innermost process with a thread that is ready to run."""
    running = [each for each in processes if any(thread.state == "running" for thread in each.threads)]
    return max(running, key=lambda each: each.depth).name if running else None


def lent_by_daemon(processes: Sequence[Process]) -> Iterator[Process]:
    """What a daemon's processes do for a call that waits on it: they run, or read the call's terminal.

    That a daemon listens or sleeps says nothing of the call.
    """
    for process in processes:
        threads = tuple(each for each in process.threads if each.state == "running" or _reads_input(each))
        if threads:
            yield replace(process, threads=threads)


def _reads_input(thread: Thread) -> bool:
    return any(_cause_of(thread, channel) == Cause.INPUT for channel in thread.channels)


def _sleeper(found: Sequence[_Found], processes: Sequence[Process]) -> Sleeper | None:
    # A script may poll the server that it started, but a server's own ticks are no polling.
    servers = [each.process for each in found if each.cause == Cause.LISTENER]
    first = next((each for each in found if each.process not in servers), None)
    if not first or first.cause not in (Cause.SLEEP, Cause.TICK, *(() if servers else (Cause.UNKNOWN,))):
        return None
    name = first.process.name
    if by_script := name == "sleep":
        name = next((each.name for each in processes if each.depth == first.process.depth - 1), name)
    return Sleeper(name, first.thread.id, first.thread.naps, by_script)


def _causes(process: Process) -> Iterator[_Found]:
    serves = any(map(_listens, process.threads))
    for thread in process.threads:
        is_main = thread is process.threads[0]
        for channel in thread.channels:
            # A server's connections, to its clients or its database, are idle because it is.
            if channel.kind == "connection" and serves and (_listens(thread) or not is_main):
                continue
            if cause := _cause_of(thread, channel):
                yield _Found(cause, process, thread, channel)
        if thread.state == "sleep":
            is_plain = is_main and thread.seconds > _LONGEST_TICK
            yield _Found(Cause.SLEEP if is_plain else Cause.TICK, process, thread)
        elif thread.state == "stopped":
            yield _Found(Cause.STOPPED, process, thread)
        elif is_main:
            reads_a_pipe = thread.state == "read" and any(each.kind == "pipe" for each in thread.channels)
            is_relative = thread.state == "child" or reads_a_pipe
            yield _Found(Cause.RELATIVE if is_relative else Cause.UNKNOWN, process, thread)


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

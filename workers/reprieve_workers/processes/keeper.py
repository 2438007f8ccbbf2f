"""The root of one process tree: a fork of the guardian that starts a program and outlives all it spawns.

On Linux it adopts every orphan, so nothing escapes through `setsid` or a double fork.
"""

import ctypes
import fcntl
import json
import os
import resource
import signal
import sys
import time
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from subprocess import Popen
from typing import Any, NoReturn

from reprieve_workers.processes.confinement import filter_system_calls, start_confined
from reprieve_workers.processes.entering import settle
from reprieve_workers.processes.family import Census, signal_all
from reprieve_workers.processes.host_view import HostView
from reprieve_workers.processes.memory import first_to_be_killed
from reprieve_workers.processes.priority import NICENESS, lower_sessions_soon
from reprieve_workers.processes.requests import receive_request
from reprieve_workers.processes.spares import Spares
from reprieve_workers.processes.usage import ReapedUsage

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
FIXED_NUMBERS = range(95, 99)
"""Where a program may be given descriptors, beyond its three streams. A keeper overwrites what is there."""
_LIFELINE_FD = FIXED_NUMBERS[-1]
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)
_libc = ctypes.CDLL(None)
_reaped = ReapedUsage()


def adopt_orphans() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def limit_memory(size: int | None, for_good: bool) -> tuple[int, int] | None:
    """Returns the limits that it replaced, if any. macOS rejects this limit, so only Linux gets it."""
    if not size or sys.platform != "linux":
        return None
    usual = resource.getrlimit(resource.RLIMIT_DATA)
    size = size if usual[1] == resource.RLIM_INFINITY else min(size, usual[1])
    resource.setrlimit(resource.RLIMIT_DATA, (size, size if for_good else usual[1]))
    return usual


def report(events: int, *words: object) -> None:
    """Send the owner one line. All keepers share the pipe, which never splits a write this short."""
    with suppress(BrokenPipeError):
        os.write(events, (" ".join(map(str, words)) + "\n").encode())


def report_failure(events: int, id: int, error: Exception) -> None:
    cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
    report(events, "failed", id, *cause[:200].split())


def keep(
    request: dict[str, Any],
    descriptors: list[int],
    events: int,
    spares: Spares,
    host: HostView,
    guardian: int,
) -> NoReturn:
    keeper, inside, code = os.getpid(), request["namespaces"], 1
    try:
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, the program does not inherit a handler.
        adopt_orphans()
        spares.become_keeper()
        os.nice(NICENESS if request["low"] else 0)
        if inside:
            _settle(request, descriptors[-1], events)
        usual = _scheduling()
        while _keep_tree(request, descriptors, events, spares, host, guardian) and _scheduling() == usual:
            os.chdir("/")  # Or it would hold the workspace, and the disk that that is on.
            try:
                with spares.offer(
                    request["id"], host.own_id(), request["low"], inside["id"] if inside else 0
                ) as channel:
                    body, descriptors = receive_request(channel)
            except OSError:
                break
            request = json.loads(body)
        code = 0
    finally:
        if os.getpid() == keeper:
            os._exit(code)
    sys.exit()  # A forked module ends as any Python program does.


def _settle(request: dict[str, Any], pidfd: int, events: int) -> None:
    inside = request["namespaces"]
    try:
        settle(pidfd, inside["covers"], inside["is_server"])
        filter_system_calls(inside["network"], in_namespaces=True)
    except OSError as error:
        report_failure(events, request["id"], error)
        raise


def _scheduling() -> object:
    """A command can change its keeper's, which the next command would inherit."""
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    return (
        (priority, os.sched_getaffinity(0), os.sched_getscheduler(0)) if sys.platform == "linux" else priority
    )


def _keep_tree(
    request: dict[str, Any],
    descriptors: list[int],
    events: int,
    spares: Spares,
    host: HostView,
    guardian: int,
) -> bool:
    """Returns whether this keeper is fit for another."""
    _reaped.begin()
    if inside := request["namespaces"]:
        os.close(descriptors.pop())
    try:
        with first_to_be_killed() if request["expendable"] else nullcontext():
            program, lifeline = _start(request, descriptors)
    except Exception as error:
        report_failure(events, request["id"], error)
        return False
    if not program:
        spares.close()
        host.close()
        os.close(events)
        os.close(lifeline)
        import_module(request["module"]).main(*request["argv"])
        return False
    started = host.id_of(program), host.own_id()
    _end_with(guardian, host, program)
    if request["low"]:
        lower_sessions_soon()
    report(events, "started", request["id"], *started)
    while (ended := _reaped.wait())[0] != program:
        pass
    # Report the exit code together with whether any child remains. If the owner had to wait for our own
    # exit to learn that, a delay on a busy machine would look like a leftover process.
    left_some = _has_family(program)
    code = os.waitstatus_to_exitcode(ended[1])
    report(events, "exited", request["id"], code, int(left_some), *_reaped.figures())
    with suppress(ChildProcessError):
        while True:
            _reaped.wait()
    while _has_family(program):
        time.sleep(0.1)
    if left_some:
        report(events, "used", request["id"], *_reaped.figures())
    os.close(lifeline)
    return not (left_some or request["memory"] or (inside and inside["is_server"]))


def _end_with(guardian: int, host: HostView, program: int) -> None:
    """If the guardian dies together with its owner, nobody else is left to end this tree."""

    def end_tree(*_: object) -> None:
        while _has_family(program):
            # Every keeper does this at once, so none may read the whole process table.
            signal_all(Census().below(os.getpid()), signal.SIGKILL)
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        signal.signal(signal.SIGUSR1, lambda *_: None if host.has_parent(guardian) else end_tree())
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGUSR1, 0, 0, 0)
        if not host.has_parent(guardian):
            end_tree()


def _tie_to_us(lifeline: int, group: int) -> None:
    """Have the kernel kill the program's group if we are killed too, as by `pkill -9 python`.

    The program holds the read end of a pipe, and only we hold the write end, whose closing sends the signal.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _has_family(program: int) -> bool:
    try:
        if sys.platform == "linux":
            while _reaped.wait(os.WNOHANG)[0]:
                pass
        else:
            os.killpg(program, 0)  # Only Linux can adopt orphans. Elsewhere, follow the process group.
    except OSError:
        return False
    return True


def _start(request: dict[str, Any], descriptors: list[int]) -> tuple[int, int]:
    """Returns the program's pid, which in a forked module is 0, and our end of its lifeline."""
    os.chdir(request["cwd"])
    limit_memory(request["memory"], for_good=True)
    lifeline, our_end = os.pipe()
    start: Any = (
        partial(start_confined, descriptors.pop(), request["sandbox"]["network"])
        if request["sandbox"]
        else Popen
    )
    given = dict(zip(request["targets"], descriptors, strict=True)) | {_LIFELINE_FD: lifeline}
    extra = [os.dup2(descriptor, target) for target, descriptor in given.items() if target > 2]
    if not request["module"]:
        streams = dict(zip(("stdin", "stdout", "stderr"), map(given.get, range(3)), strict=True))
        # Some builds of Python, such as conda-forge's, cannot start a session with os.posix_spawn.
        process = start(
            request["argv"], env=request["env"], pass_fds=extra, start_new_session=True, **streams
        )
        process.returncode = 0  # We reap it. Popen would try too, when its pid may be another's.
        program = process.pid
    elif not (program := os.fork()):
        _settle_in(request["env"], given)
        return 0, our_end
    with suppress(ProcessLookupError):
        _tie_to_us(lifeline, program)
    for descriptor in {*given.values(), *extra}:
        os.close(descriptor)
    return program, our_end


def _settle_in(env: dict[str, str], given: dict[int, int]) -> None:
    """Make a fork of the keeper like a Python program that has just started."""
    os.setsid()
    for target, descriptor in given.items():
        os.dup2(descriptor, target)
    for descriptor in given.values():
        os.close(descriptor)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()

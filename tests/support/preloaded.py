"""Runs `reprieve` commands as forks of a process that has already imported them.

Imports are most of what a command or a worker costs to start, and the tests start hundreds. A fork has its
own folder, environment, signals and exit, but /proc shows its parent's arguments and environment. A test of
those, or of loading itself, starts the program with `subprocess`.
"""

import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from reprieve_scheduler.ledger import linker
from tests.support import early_guardian, hosts

_WORKER = "reprieve_workers.celery"
# The MCP SDK and FastAPI are large, so only the command that needs one has it, from a parent of its own.
_PACKAGES = {
    "worker": [_WORKER],
    "mcp-worker": [_WORKER, "reprieve_workers.executors.mcp"],
    "mcp": ["reprieve.mcp_server"],
    "serve": ["reprieve.api"],
}
_LOADED_LATE = (
    "billiard.pool",
    "celery.app.amqp",
    "celery.app.control",
    "celery.backends.base",
    "celery.events.receiver",
    "celery.worker.components",
    "reprieve.backends.redis.backend",
    "reprieve_scheduler.dispatch.schema_checks",
    "rich.table",
)


PATCHED = "TESTS_PATCHED_FOLDER"
"""A folder at the head of PYTHONPATH, whose scheduler differs from the real one only in its Lua."""


def _read_at_start(env):
    if PATCHED in env:
        env = env | {"PYTHONPATH": env["PYTHONPATH"].removeprefix(f"{env[PATCHED]}:")}
    return {name: env[name] for name in env if name.startswith(("PYTHON", "LANG", "LC_", "LD_", "TZ"))}


def _kind_for(command, env):
    if command == "worker" and "REPRIEVE_MCP" in env:
        return "mcp-worker"
    return command if command in _PACKAGES else "worker"


class Preloaded:
    """Starts the parents, or shares those that another process has started in `folder`."""

    def __init__(self, env, folder=None):
        self._env, self._cleanup = env, ExitStack()
        self.folder = Path(folder or self._cleanup.enter_context(TemporaryDirectory()))
        if not folder:
            for kind in _PACKAGES:
                self._start_parent(kind)

    def _start_parent(self, kind):
        ours, theirs = socket.socketpair()
        with theirs, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / kind))
            listener.listen()
            parent = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *_PACKAGES[kind]],
                env=self._env,
                pass_fds=[listener.fileno()],
                stdin=theirs,  # It serves until this closes.
                start_new_session=True,
            )
        self._cleanup.callback(parent.wait)
        self._cleanup.enter_context(ours)
        self._cleanup.callback(ours.shutdown, socket.SHUT_RDWR)  # A fork of the tests may hold it too.

    def suits(self, env, host):
        return _read_at_start(env) == _read_at_start(self._env) and not (host and os.geteuid())

    def start(self, arguments, cwd, env, streams, host):
        """`arguments` are those of `python -m`."""
        kind = _kind_for("".join(arguments[1:2]), env)
        ours = socket.socket(socket.AF_UNIX)
        ours.connect(str(self.folder / kind))
        socket.send_fds(ours, [b"!"], [each.fileno() for each in streams])
        request = [arguments, cwd, dict(env), host and host.pid]
        ours.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        return Fork(arguments, ours)

    def close(self):
        self._cleanup.close()


class Fork:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, channel):
        self._arguments, self._channel, self.returncode = arguments, channel, None
        self.pid = self._hear()

    def _hear(self):
        number = self._channel.recv(4, socket.MSG_WAITALL)
        assert number, f"the preloaded process failed while it ran {self._arguments}"
        return int.from_bytes(number, signed=True)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            ending = select.poll()
            ending.register(self._channel, select.POLLIN)
            if not ending.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired(self._arguments, timeout)
            self.returncode = self._hear()
            self._channel.close()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _load(*packages):
    gc.disable()
    for package in packages:
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    for name in _LOADED_LATE:
        import_module(name)
    if _WORKER in packages:
        early_guardian.load()
    _link_the_scripts()
    if "reprieve.api" in packages:
        _build_the_api()
    gc.freeze()


def _link_the_scripts():
    for name in linker.sources():
        if not name.startswith("lib/"):
            linker.assemble(name)


def _take_the_scripts_from(folder):
    linker.files = lambda package: Path(folder, *package.split("."))
    for cached in (linker.sources, linker.definitions, linker.assemble):
        cached.cache_clear()


def _build_the_api():
    """Its routes take FastAPI as long to build as to import."""
    server = import_module("reprieve.api.server")
    app = server.build_app(None)

    def with_its_service(service):
        app.state.service = service
        return app

    server.build_app = with_its_service


def _is_asked(listener):
    """Waits for a request, or for the end of the tests."""
    return 0 not in select.select([0, listener], [], [])[0]


def _serve(listener):
    """Returns only in a fork that is ready to be the command."""
    while _is_asked(listener):
        with listener.accept()[0] as channel:
            if not os.fork():
                listener.close()
                return _fork_and_report(channel, socket.recv_fds(channel, 1, 3)[1])
    with suppress(ChildProcessError):  # Reaped, they count in the CPU time of the tests.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    os._exit(0)


def _fork_and_report(channel, streams):
    with channel, channel.makefile() as lines:
        arguments, cwd, env, host = json.loads(lines.readline())
        if pid := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with suppress(OSError):
                channel.sendall(code.to_bytes(4, signed=True))
            os._exit(0)
        os.setsid()
        channel.sendall(os.getpid().to_bytes(4))
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if host:
        hosts.enter(host)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[:] = arguments
    if PATCHED in env:
        _take_the_scripts_from(env[PATCHED])


if __name__ == "__main__":
    requests = socket.socket(fileno=int(sys.argv[1]))
    if _is_asked(requests):
        _load("reprieve.cli", *sys.argv[2:])
    _serve(requests)
    if sys.argv[1:2] == ["worker"]:
        early_guardian.fork()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

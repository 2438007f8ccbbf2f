"""A whole installation on one machine: Redis, workers and Flower, replaced when they die or drain."""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from reprieve.stack.programs import find_redis
from reprieve_scheduler.errors import ReprieveError, SettingsError, Unreachable
from reprieve_scheduler.redis.link import Link
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.stack_directory import PASSWORD_FILE, url_of
from reprieve_workers.processes.guardian import EXTRA_FD, Guardian, Tree

log = logging.getLogger("reprieve.stack")

_QUICK = ("file", "search", "edit", "lsp", "git")
_RESTART_PAUSES = (0.2, 10.0)
_LOOK_FOR_DRAIN_EVERY = 0.25


class _Part:
    """A process of the stack. Ours get their settings on standard input, and write a status to EXTRA_FD."""

    makes_sandboxes = False
    """Then what it leaves when it dies is left alone, since other workers' jobs may be running in one."""

    def __init__(
        self, guardian: Guardian, output: int, name: str, argv: list[str], settings: bytes = b""
    ) -> None:
        self._guardian, self._output, self.name, self._argv = guardian, output, name, argv
        self._folder, self._environment = Path.cwd(), dict(os.environ)
        self._restarter: asyncio.Task[None] | None = None
        self._draining: dict[Tree, asyncio.Task[None]] = {}
        try:
            self._stdin, self._status_file = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
            self._stdin.write(settings)
            self._stdin.flush()
        except OSError as error:
            raise SettingsError(
                f"cannot write the settings of {name} in {tempfile.gettempdir()}: {error.strerror}"
            ) from None
        self._spawn()

    def _spawn(self) -> None:
        fds = {
            0: self._stdin.fileno(),
            1: self._output,
            2: self._output,
            EXTRA_FD: self._status_file.fileno(),
        }
        # The last process moved the position in both files.
        os.lseek(fds[0], 0, os.SEEK_SET)
        os.lseek(fds[EXTRA_FD], 0, os.SEEK_SET)
        os.ftruncate(fds[EXTRA_FD], 0)
        self._tree = self._guardian.spawn(
            self._argv, env=self._environment, cwd=self._folder, fds=fds, expendable=False
        )

    def _status(self) -> str:
        return os.pread(self._status_file.fileno(), 4096, 0).decode(errors="replace")

    async def _says_ready(self) -> bool:
        return self._status() in ("ready", "readydraining")

    def _cause_of_exit(self) -> str:
        return self._status().removeprefix("ready") or f"it {self._tree.describe_end()}"

    async def until_ready(self, is_ready: Callable[[], Awaitable[bool]] | None = None) -> None:
        while not await (is_ready or self._says_ready)():
            if error := self._tree.start_error:
                raise SettingsError(f"Reprieve could not launch {self._argv[0]}: {error.strerror}")
            if self._tree.exited.is_set():
                raise SettingsError(f"{self.name} failed at start-up: {self._cause_of_exit()}")
            await asyncio.sleep(0.01)
        self._restarter = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        pause = _RESTART_PAUSES[0]
        while True:
            began = time.monotonic()
            while not (self._tree.exited.is_set() or self._status().endswith("draining")):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_FOR_DRAIN_EVERY):
                        await self._tree.exited.wait()
            if self._status().endswith("draining"):
                log.warning("%s is draining: starting another", self.name)
                self._draining[self._tree] = asyncio.create_task(self._see_out(self._tree))
                self._spawn()
                continue
            log.warning("%s died (%s): restarting it", self.name, self._cause_of_exit())
            await self._see_out(self._tree)
            pause = min(2 * pause, _RESTART_PAUSES[1]) if time.monotonic() - began < 5 else _RESTART_PAUSES[0]
            await asyncio.sleep(pause)
            self._spawn()

    async def _see_out(self, tree: Tree) -> None:
        await tree.exited.wait()
        # A worker's own guardian is stopping its tools. A second signal could interrupt their clean-up.
        if not self.makes_sandboxes:
            await _clear_away(tree, after=3)
        self._draining.pop(tree, None)

    async def stop(self, number: int, timeout: float) -> None:
        trees = [self._tree, *self._draining]
        if self._restarter:
            for task in (self._restarter, *self._draining.values()):
                task.cancel()
            for tree in trees:
                tree.signal(number)
        await asyncio.gather(*(_clear_away(tree, after=timeout if self._restarter else 0) for tree in trees))
        self._stdin.close()
        self._status_file.close()


async def _clear_away(tree: Tree, after: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(tree.gone.wait(), after)
    await tree.stop(1)


@dataclass(frozen=True)
class Stack:
    settings: Settings
    socket: Path | None
    """Where the private Redis listens, if there is one."""
    workers: dict[str, list[str]]


def _worker_groups(settings: Settings) -> dict[str, list[str]]:
    """Quick categories get slots of their own, so that a test suite never holds up a file read."""
    others = [name for name in settings.categories if name not in (*_QUICK, "shell")]
    return {"quick": list(_QUICK), "shell": ["shell"], "slow": others}


@asynccontextmanager
async def running_stack(
    settings: Settings,
    *,
    data: Path | None,
    flower: bool = False,
    for_one_program: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> AsyncIterator[Stack]:
    """Starts a private Redis unless `redis_url` is set.

    Without a `data` folder nothing is kept. For one program, nothing is logged and there is one worker.
    `meanwhile` is called while the workers start.
    """
    async with AsyncExitStack() as cleanup:
        # Only this user can enter the folder, so Redis needs no password, except against sandboxed commands.
        # It is in /tmp, not TMPDIR, because a socket's path must be short.
        private = Path(tempfile.mkdtemp(prefix="reprieve-", dir="/tmp"))
        cleanup.callback(shutil.rmtree, private, ignore_errors=True)
        guardian = Guardian()
        cleanup.push_async_callback(guardian.close)
        guardian.run_at_our_death(["/bin/sh", "-c", 'read _; rm -rf "$0"', str(private)], "")
        output = os.open(os.devnull, os.O_WRONLY) if for_one_program else os.dup(2)
        cleanup.callback(os.close, output)
        socket = None if settings.redis_url else private / "redis.sock"
        login = ""
        if socket and settings.sandbox.enabled:
            password = secrets.token_hex(16)
            (private / PASSWORD_FILE).write_text(password)
            login = f"requirepass {password}\n"
        if socket and not data:
            settings = settings.model_copy(
                update={"output_folder": settings.output_folder or private / "logs"}
            )
        if socket:
            url = SecretStr(url_of(str(socket)))
            settings = settings.model_copy(update={"redis_url": url, "redis_password": None})
        link = Link(settings.address, settings.redis_timeout)
        cleanup.push_async_callback(link.close)
        if socket:
            # A password comes on standard input, where `ps` cannot show it.
            command = [find_redis(), *(["-"] if login else []), *_redis_flags(socket, data)]
            redis = _Part(guardian, output, "Redis", command, login.encode())
            cleanup.push_async_callback(redis.stop, signal.SIGTERM, 10)
            try:
                await redis.until_ready(lambda: _answers(link))
            except ReprieveError as error:
                logged = (data or private).joinpath("redis.log").read_text(errors="replace").splitlines()
                raise SettingsError(": ".join([str(error), *logged[-1:]])) from None
        await link.require("PING")

        def ours(name: str, *arguments: str) -> _Part:
            argv = [sys.executable, "-P", "-m", "reprieve.stack.part", *arguments]
            part = _Part(guardian, output, name, argv, settings.for_child())
            part.makes_sandboxes = settings.sandbox.enabled
            return part

        groups = _worker_groups(settings)
        shares = {label: ",".join(categories) for label, categories in groups.items()}
        parts = (
            [ours("the worker", "worker", "local", *shares.values())]
            if for_one_program
            else [ours(f"the {label} worker", "worker", label, share) for label, share in shares.items()]
        )
        parts += [ours("Flower", "flower")] if flower else []

        async def stop_parts() -> None:
            await asyncio.gather(*(part.stop(signal.SIGQUIT, settings.grace + 5) for part in parts))

        cleanup.push_async_callback(stop_parts)
        meanwhile()
        for part in parts:
            await part.until_ready()
        yield Stack(settings, socket, groups)


def _redis_flags(socket: Path, kept_in: Path | None) -> list[str]:
    data = kept_in or socket.parent
    options = {
        "port": 0,
        "unixsocket": socket,
        "unixsocketperm": 700,
        "dir": data,
        "logfile": data / "redis.log",
        "appendonly": "yes",
        # A stack that keeps nothing has only to outlast a crash of Redis, which needs no wait for the disk.
        "appendfsync": "always" if kept_in else "no",
        "save": "",
        "hz": 50,  # A worker's brief requests for a message end on Redis's ticks.
        "maxmemory-policy": "noeviction",
    }
    (data / "redis.log").write_text("")
    return [word for name, value in options.items() for word in (f"--{name}", str(value))]


async def _answers(link: Link) -> bool:
    try:
        return bool(await link.require("PING"))
    except Unreachable:
        return False


def stop_on_signal() -> None:
    """Have Ctrl-C, TERM or a closed terminal cancel this task, only once so that it can clean up."""
    task = asyncio.current_task()

    def stop() -> None:
        if task and not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)

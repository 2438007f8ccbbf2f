"""The sandboxes of namespaces that this worker holds. Each lasts as long as some worker of the host does."""

import asyncio
import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.sandbox import bubblewrap
from reprieve_workers.executors.sandbox.folders import Folders
from reprieve_workers.executors.sandbox.homes import Home, Homes
from reprieve_workers.executors.sandbox.layout import Layout, layout_of
from reprieve_workers.executors.sandbox.network import Network
from reprieve_workers.executors.sandbox.placeholders import Placeholders
from reprieve_workers.executors.sandbox.replacements import Replacements
from reprieve_workers.executors.sandbox.repository import REDIRECTION, Repository
from reprieve_workers.executors.sandbox.variables import INDEXES, PROXIES
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.namespaces import Namespaces

_TEND_EVERY = 1.0
_ENDS_WITHIN = 1.0
_STOPPED_WITHIN = 10
_LARGEST_SETTINGS = 2**20
# Git would take a covered file for one that was edited, or for a new one. So the cover becomes what git has
# of it, which is no secret. If git has nothing, it is told to ignore it.
_SHOW_TO_GIT = """
git cat-file blob ":./$1" && exit
cat -- "$1"; mkdir -p ~/.config/git; echo "/$(git rev-parse --show-prefix)$1" >> ~/.config/git/ignore
"""


class Held:
    def __init__(self, settings: Settings, folders: Folders, network: Network, guardian: Guardian) -> None:
        self._folders, self._guardian, self._grace = folders, guardian, settings.grace
        self._network = network
        # Workers share a sandbox only if they see the same processes, and would have made the same one.
        ours = [Path("/proc/self/ns", kind).stat().st_ino for kind in ("pid", "mnt", "net", "user")]
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        indexes = sorted(item for item in os.environ.items() if item[0].upper() in (*PROXIES, *INDEXES))
        sandbox = settings.sandbox
        networks = (boot, ours, sandbox.network, sandbox.allow_hosts, network.indexes.home_files, indexes)
        # With another PATH they need other mounts, but a command must still find its run's server.
        self._name = "-".join(
            hashlib.sha256(repr(alike).encode()).hexdigest()[:12]
            for alike in (networks, (folders.mounted, folders.off_limits, sandbox))
        )
        self._held: dict[Namespaces, tuple[Layout, Placeholders]] = {}
        self._replacements = Replacements(self._tend)
        self._tending: asyncio.Task[None] | None = None

    def try_one(self, homes: Homes) -> None:
        """Raises OSError. Docker's profile and Ubuntu's both let the first steps succeed."""
        run = secrets.token_hex(3)  # So short that another worker does not take it for a run, and remove it.
        try:
            home = homes.make(run, homes.root, {})
            layout = layout_of(self._folders, home.temporary, Repository())
            namespaces, _ = bubblewrap.hold_sandbox(home, self._name, layout, self._network, is_trial=True)
            try:
                namespaces.diagnostics()
            finally:
                _end(namespaces)
        finally:
            homes.remove(run)

    async def hold(self, home: Home, layout: Layout, environment: dict[str, str]) -> Namespaces:
        """Raises OSError."""
        repository = layout.repository
        repository.prepare()
        placeholders = Placeholders([file for file in layout.settings if layout.workspace in file.parents])
        try:
            placeholders.reserve()
            namespaces, is_new = await asyncio.to_thread(
                bubblewrap.hold_sandbox, home, self._name, layout, self._network, is_trial=False
            )
        except BaseException:
            placeholders.let_go(is_unused=True)
            raise
        self._held[namespaces] = layout, placeholders
        namespaces.renew_if_uncovered(repository.frozen(layout.workspace))
        watched = [repository.shared / name for name in (REDIRECTION, "config")] if repository.shared else []
        self._replacements.watch(namespaces, [*layout.covers, *watched])
        self._tending = self._tending or asyncio.create_task(self._keep_tending())
        for file in layout.settings if is_new else ():
            with suppress(OSError):
                await self._show_to_git(
                    namespaces, file, bubblewrap.cover_of(home, namespaces, file), environment
                )
        return namespaces

    def is_fit(self, namespaces: Namespaces, workspace: Path) -> bool:
        """Not if it has ended, or if the host has put another folder in the workspace's place."""
        if namespaces.has_ended() or not namespaces.shows(workspace, workspace.stat()):
            return False
        self._cover_again(namespaces)
        return True

    async def release(self, namespaces: Namespaces, patiently: bool = False) -> None:
        """Its processes first get their grace or, `patiently`, all the time that they take."""
        gone = (tree.gone.wait() for tree in self._guardian.trees_in(namespaces))
        with suppress(TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*gone), None if patiently else self._grace + _STOPPED_WITHIN
            )
        if namespaces in self._held:
            layout, placeholders = self._held.pop(namespaces)
            self._replacements.forget(namespaces)
            placeholders.let_go(is_unused=await asyncio.to_thread(_end, namespaces))
            layout.repository.undo_redirection()

    async def close(self) -> None:
        """Our holds would end with our process, but would leave files in the user's project."""
        if self._tending:
            self._tending.cancel()
        in_projects = [
            each for each, (layout, _) in self._held.items() if layout.settings or layout.repository.shared
        ]
        for tree in self._guardian.trees_in(*in_projects):
            tree.begin_stop(_ENDS_WITHIN)
        await asyncio.gather(*map(self.release, in_projects))
        self._replacements.close()

    async def _show_to_git(self, inside: Namespaces, file: Path, cover: Path, env: dict[str, str]) -> None:
        with os.fdopen(os.memfd_create("shown"), "rb") as shown, Path(os.devnull).open("wb") as ignored:
            argv, fds = (
                ["/bin/sh", "-c", _SHOW_TO_GIT, "sh", file.name],
                {1: shown.fileno(), 2: ignored.fileno()},
            )
            tree = self._guardian.spawn(argv, env=env, cwd=file.parent, fds=fds, confinement=inside)
            with suppress(TimeoutError):
                await asyncio.wait_for(tree.exited.wait(), _STOPPED_WITHIN)
            tree.begin_stop(0)
            cover.write_bytes(os.pread(shown.fileno(), _LARGEST_SETTINGS, 0))
            cover.chmod(file.stat().st_mode & 0o777 | 0o600)

    def _cover_again(self, namespaces: Namespaces) -> None:
        layout, placeholders = self._held[namespaces]
        layout.repository.undo_redirection()
        placeholders.reserve()
        if namespaces.renew_if_uncovered(layout.repository.frozen(layout.workspace)):
            self._guardian.spawn(["/bin/sh", "-c", ":"], env={}, cwd="/", fds={}, confinement=namespaces)

    def _tend(self, namespaces: Namespaces) -> None:
        with suppress(OSError):
            if not namespaces.has_ended():
                self._cover_again(namespaces)

    async def _keep_tending(self) -> None:
        """For what Linux does not announce: a new worktree, or a change from another host."""
        while True:
            await asyncio.sleep(_TEND_EVERY)
            for namespaces in filter(
                None, {each.namespaces for each in self._guardian.trees_in(*self._held)}
            ):
                self._tend(namespaces)


def _end(namespaces: Namespaces) -> bool:
    """Whether it has ended. It goes on if another worker holds it."""
    namespaces.let_go()
    has_ended = namespaces.has_ended(within=_ENDS_WITHIN)
    namespaces.close()
    return has_ended

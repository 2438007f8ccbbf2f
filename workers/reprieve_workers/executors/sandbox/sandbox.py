"""Gives each call its confinement and its variables, or refuses it."""

import asyncio
import logging
import subprocess
import sys
from collections.abc import Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from reprieve_policies.limits.off_limits import unfit
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.roots import Roots
from reprieve_scheduler.settings.secrets import Secrets
from reprieve_scheduler.settings.sections import SandboxSettings
from reprieve_workers.executors.sandbox.bubblewrap import NoNetwork, missing_package
from reprieve_workers.executors.sandbox.denials import note_on
from reprieve_workers.executors.sandbox.folders import Folders
from reprieve_workers.executors.sandbox.held import Held
from reprieve_workers.executors.sandbox.homes import Home, Homes
from reprieve_workers.executors.sandbox.layout import HOME, SCRATCH, TEMPORARY, layout_of
from reprieve_workers.executors.sandbox.network import Network
from reprieve_workers.executors.sandbox.repository import Repository, repository_of
from reprieve_workers.executors.sandbox.variables import for_run, passed_on
from reprieve_workers.processes import confinement
from reprieve_workers.processes.confinement import READ, WRITE, Confinement, Grant
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.processes.namespaces import Namespaces
from reprieve_workers.runtime.execution import Execution, Executor
from reprieve_workers.tools.authoring.context import Reach, Refusal, ToolError

log = logging.getLogger("reprieve.worker")

T = TypeVar("T")


class Enclosure(NamedTuple):
    """Where one run's processes work."""

    confinement: Confinement | Namespaces
    environment: dict[str, str]
    reach: Reach
    own: list[Grant]
    """Under Landlock, what this run may use beyond what every run may."""

    @property
    def namespaces(self) -> Namespaces | None:
        return self.confinement if isinstance(self.confinement, Namespaces) else None


@dataclass
class _Place:
    """What a run and its children have in one workspace."""

    home: Home
    enclosure: Enclosure


@dataclass
class _Family:
    places: dict[Path, _Place] = field(default_factory=dict)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Sandbox(Executor):
    """It has no tools. As an executor, it is told when a run is over.

    Raises SettingsError if this machine cannot give what the settings ask.
    """

    def __init__(self, settings: Settings, environment: Mapping[str, str], guardian: Guardian) -> None:
        self._settings, self.network = settings.sandbox, settings.sandbox.network is True
        self._has_tenants = bool(settings.tenants)
        self._environment = passed_on(environment, self._settings.env)
        self.secrets = Secrets(settings.rules())
        self._held: Held | None = None
        try:
            self.homes = Homes(settings)
            self._choose_isolation(settings, environment, guardian)
        except SettingsError as error:
            raise settings.sandbox_error(str(error)) from None
        self.off_limits = self.folders.off_limits
        self.isolation = self.off_limits.isolation
        self._objection = lru_cache(1024)(self.off_limits.objection)
        for name, root in settings.default_roots().items():
            if self._objection(root):
                raise SettingsError(
                    f"tenant {name} would work in {root}, which Reprieve or the programs on its PATH use: "
                    f"set tenants.{name}.workspace_roots to a folder of its own"
                )
        self._roots = Roots(settings)
        self._all_roots = {
            *self._roots.own,
            *(root for each in settings.tenants for root in settings.roots_of(each)),
        }
        self._families: dict[str, _Family] = {}
        self._ending: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def enclose(self, execution: Execution, outside: Mapping[str, str]) -> Enclosure:
        """`outside` is the environment that the program would have with no sandbox. It keeps its secrets."""
        workspace = execution.workspace
        if problem := self._objection(workspace):
            raise Refusal(f"nothing ran: {unfit(workspace, problem, self._has_tenants)}")
        family = self._families.get(execution.family)
        if not family:
            family = self._families[execution.family] = _Family()
        try:
            # A call that is stopped meanwhile must not leave a sandbox that nobody knows of.
            place = self._ready(family, workspace) or await asyncio.shield(
                self._keep(self._make(family, execution))
            )
        except OSError as error:
            cause = error.strerror or error
            raise ToolError(f"nothing ran: the run's sandbox cannot be made ({cause})") from None
        place.home.catch_up()
        secrets = {name: outside[name] for name in self.secrets.names if name in outside}
        return place.enclosure._replace(environment=secrets | place.enclosure.environment)

    def explain(self, execution: Execution, error: str = "", failed: bool = True) -> None:
        """Adds to a call's output, if it met something that the sandbox may have caused."""
        text = f"{execution.output.snapshot().output}\n{error}"
        if note := note_on(text, execution.workspace, self._settings, self.isolation, failed):
            execution.output.write(f"\n[{note}]\n")

    def runs(self) -> Collection[str]:
        return (self._families.keys() | self.homes.runs()) - self._ending

    async def end_run(self, run: str) -> None:
        family = self._families.pop(run, _Family())
        self._ending.add(run)
        try:
            async with family.turn:
                for place in family.places.values():
                    if self._held and place.enclosure.namespaces:
                        await self._held.release(place.enclosure.namespaces)
            await asyncio.to_thread(self.homes.remove, run)
        finally:
            self._ending.discard(run)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._held:
            await self._held.close()

    def _keep(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _ready(self, family: _Family, workspace: Path) -> _Place | None:
        place = family.places.get(workspace)
        if not place or not place.home.temporary.is_dir():
            return None
        namespaces = place.enclosure.namespaces
        return None if self._held and namespaces and not self._held.is_fit(namespaces, workspace) else place

    async def _make(self, family: _Family, execution: Execution) -> _Place:
        def may_use(folder: Path) -> bool:
            refused = self._roots.objection(str(folder), str(folder), execution.tenant, by_token=True)
            return not (refused or self._objection(folder))

        workspace = execution.workspace
        async with family.turn:
            if self._families.get(execution.family) is not family:
                raise OSError("the run has ended")
            if place := self._ready(family, workspace):
                return place
            unfit = family.places.pop(workspace, None)
            if self._held and unfit and unfit.enclosure.namespaces:
                self._keep(self._held.release(unfit.enclosure.namespaces, patiently=True))
            home = self.homes.make(execution.family, workspace, self._network.indexes.home_files)
            repository = await asyncio.to_thread(repository_of, workspace, may_use, self._all_roots)
            enclosure = (
                await self._in_namespaces(self._held, home, workspace, repository)
                if self._held
                else self._under_landlock(home, workspace, repository)
            )
            return family.places.setdefault(workspace, _Place(home, enclosure))

    async def _in_namespaces(
        self, held: Held, home: Home, workspace: Path, repository: Repository
    ) -> Enclosure:
        layout, environment = (
            layout_of(self.folders, workspace, repository),
            self._variables_for(HOME, TEMPORARY),
        )
        reach = _reach([*layout.read, *layout.settings], [workspace, HOME, *SCRATCH, *self.folders.write])
        reach |= dict.fromkeys(map(str, layout.scaffolds()))
        return Enclosure(await held.hold(home, layout, environment), environment, reach, [])

    def _variables_for(self, home: Path, temporary: Path) -> dict[str, str]:
        own = for_run(self._environment, str(home), str(temporary), in_namespaces=bool(self._held))
        return self._environment | self._network.variables | own

    def _under_landlock(self, home: Home, workspace: Path, repository: Repository) -> Enclosure:
        written = [workspace, home.folder, home.temporary]
        own = [(str(path), WRITE) for path in (*written, *repository.harmless_parts())]
        own += [(str(path), READ) for path in (*repository.read, *repository.folders())]
        return Enclosure(
            Confinement([*self.folders.for_programs, *own], self.network),
            self._variables_for(home.folder, home.temporary),
            _reach(
                [*self.folders.read, *repository.read, *repository.folders()], [*written, *self.folders.write]
            ),
            own,
        )

    def _choose_isolation(
        self, settings: Settings, environment: Mapping[str, str], guardian: Guardian
    ) -> None:
        chosen, why_not = self._settings.isolation, None
        if chosen != "landlock" and not (why_not := self._try_namespaces(settings, environment, guardian)):
            log.info("the sandbox uses namespaces")
            return
        if chosen == "namespaces":
            raise SettingsError(f"sandbox.isolation is namespaces, which this worker lacks: {why_not}")
        try:
            _require_landlock(self.network)
            self._network = Network(self._settings, environment, in_namespaces=False)
        except SettingsError as error:
            raise SettingsError(
                f"{error}. To have namespaces, {why_not}" if why_not else str(error)
            ) from None
        self.folders = Folders(
            settings, self._environment, self.homes.root, "landlock", self._network.indexes.readable
        )
        self._try_landlock()
        if why_not:
            log.warning(
                "the sandbox uses Landlock alone, in which some programs fail. To have namespaces, %s",
                why_not,
            )
        else:
            log.info("the sandbox uses Landlock alone")

    def _try_namespaces(
        self, settings: Settings, environment: Mapping[str, str], guardian: Guardian
    ) -> str | None:
        """If we cannot have them, returns what the operator must do."""
        if sys.platform != "linux":
            return "use Linux"
        if missing := missing_package():
            return missing
        try:
            network, lack = Network(self._settings, environment, in_namespaces=True), None
        except SettingsError as error:  # It matters only if we can have namespaces, so find that out first.
            network, lack = Network(SandboxSettings(network=False), environment, in_namespaces=True), error
        self.folders = Folders(
            settings, self._environment, self.homes.root, "namespaces", network.indexes.readable
        )
        held = Held(settings, self.folders, network, guardian)
        try:
            held.try_one(self.homes)
        except NoNetwork as error:
            raise SettingsError(str(error)) from None
        except OSError as error:
            cause = str(error.strerror or error).rstrip(".")
            return f"let this user make user namespaces, which Docker and AppArmor may forbid ({cause})"
        if lack:
            raise lack
        self._held, self._network = held, network
        return None

    def _try_landlock(self) -> None:
        try:
            ruleset = confinement.make_ruleset(self.folders.for_programs)
            if code := confinement.start_confined(
                ruleset, self.network, ["/bin/sh", "-c", ":"], env={}
            ).wait():
                raise OSError(f"/bin/sh exited with code {code}")
        except (OSError, subprocess.SubprocessError) as error:
            raise SettingsError(f"no program can start inside the sandbox: {error}") from None


def _reach(read: list[Path], write: list[Path]) -> Reach:
    reach: Reach = dict.fromkeys(map(str, read), "read")
    return reach | dict.fromkeys(map(str, write), "write")


def _require_landlock(network: bool) -> None:
    abi = confinement.landlock_abi()
    if abi < confinement.OLDEST_ABI:
        found = f"Landlock ABI {abi}, which cannot stop signals" if abi else "no Landlock that we can use"
        raise SettingsError(
            f"the sandbox cannot start, since this system ({sys.platform}) has {found}: it needs Linux 6.12 "
            "or later on x86-64 or ARM64, with Landlock enabled, and allowed by any container around it"
        )
    if network and abi < confinement.ABI_WITH_UNIX_SOCKETS:
        log.warning(
            "Landlock ABI %d cannot keep sandboxed commands from Unix sockets: "
            "see that this user can reach none that gives control, such as Docker's or systemd's",
            abi,
        )

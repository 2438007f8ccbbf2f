"""Gives each call its confinement and its variables, or refuses it."""

import logging
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from reprieve_policies.limits.off_limits import unfit
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.secrets import Secrets
from reprieve_workers.executors.sandbox.denials import note_on
from reprieve_workers.executors.sandbox.folders import Folders
from reprieve_workers.executors.sandbox.homes import Homes
from reprieve_workers.executors.sandbox.variables import passed_on
from reprieve_workers.processes import confinement
from reprieve_workers.processes.confinement import WRITE, Confinement, Grant
from reprieve_workers.runtime.execution import Execution
from reprieve_workers.tools.authoring.context import Refusal, ToolError

log = logging.getLogger("reprieve.worker")


class Enclosure(NamedTuple):
    """Where one run's processes work."""

    own: list[Grant]
    confinement: Confinement
    environment: dict[str, str]


class Sandbox:
    """Raises SettingsError if this machine cannot give what the settings ask."""

    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._settings, self.network = settings.sandbox, settings.sandbox.network
        self._has_tenants = bool(settings.tenants)
        self._environment = passed_on(environment, self._settings.env)
        self.secrets = Secrets(settings.rules())
        try:
            _require_landlock()
            self.homes = Homes(settings)
            self.folders = Folders(settings, self._environment, self.homes.root)
            self._try_it()
        except SettingsError as error:
            raise settings.sandbox_error(str(error)) from None
        self.homes.off_limits = self.folders.off_limits
        self._objection = lru_cache(1024)(self.folders.off_limits.objection)
        for name, root in settings.default_roots().items():
            if self._objection(root):
                raise SettingsError(
                    f"tenant {name} would work in {root}, which Reprieve or the programs on its PATH use: "
                    f"set tenants.{name}.workspace_roots to a folder of its own"
                )

    def enclose(self, workspace: Path, run: str, outside: Mapping[str, str]) -> Enclosure:
        """`outside` is the environment that the program would have with no sandbox. It keeps its secrets."""
        if problem := self._objection(workspace):
            raise Refusal(f"nothing ran: {unfit(workspace, problem, self._has_tenants)}")
        try:
            home, temporary = map(str, self.homes.of(run))
        except OSError as error:
            raise ToolError(f"nothing ran: the run's home folder cannot be made ({error.strerror})") from None
        own = [(str(workspace), WRITE), (home, WRITE), (temporary, WRITE)]
        secrets = {name: outside[name] for name in self.secrets.names if name in outside}
        return Enclosure(
            own,
            Confinement([*self.folders.for_programs, *own], self.network),
            self._environment | secrets | {"HOME": home, "TMPDIR": temporary},
        )

    def explain(self, execution: Execution, error: str = "") -> None:
        """Adds to the output of a call that failed, if the sandbox may be why."""
        text = f"{execution.output.snapshot().output}\n{error}"
        if note := note_on(text, execution.workspace, self._settings):
            execution.output.write(f"\n[{note}]\n")

    def _try_it(self) -> None:
        try:
            ruleset = confinement.make_ruleset(self.folders.for_programs)
            if code := confinement.start_confined(
                ruleset, self.network, ["/bin/sh", "-c", ":"], env={}
            ).wait():
                raise OSError(f"/bin/sh exited with code {code}")
        except (OSError, subprocess.SubprocessError) as error:
            raise SettingsError(f"no program can start inside the sandbox: {error}") from None


def _require_landlock() -> None:
    abi = confinement.landlock_abi()
    if abi < confinement.OLDEST_ABI:
        found = f"Landlock ABI {abi}, which cannot stop signals" if abi else "no Landlock that we can use"
        raise SettingsError(
            f"the sandbox cannot start, since this system ({sys.platform}) has {found}: it needs Linux 6.12 "
            "or later on x86-64 or ARM64, with Landlock enabled, and allowed by any container around it"
        )
    if abi < confinement.ABI_WITH_UNIX_SOCKETS:
        log.warning(
            "Landlock ABI %d cannot keep sandboxed commands from Unix sockets: "
            "see that this user can reach none that gives control, such as Docker's or systemd's",
            abi,
        )

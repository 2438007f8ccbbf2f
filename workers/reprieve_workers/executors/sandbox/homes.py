"""Each run's own home and temporary folder, which the workers of one machine share."""

import asyncio
import hashlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.execution import Executor


class Homes(Executor):
    """It has no tools. As an executor, it is told when a run is over."""

    def __init__(self, settings: Settings) -> None:
        # Named for the installation, since its workers remove the folders of runs that it does not know.
        address = settings.address()
        name = hashlib.sha256(f"{os.geteuid()} {address} {address.db}".encode()).hexdigest()[:8]
        parent = (settings.sandbox.homes or Path(tempfile.gettempdir())).expanduser().resolve()
        self.root = parent / f"reprieve-homes-{name}"
        try:
            self._make_root()
        except OSError as error:
            raise SettingsError(
                f"cannot keep the runs' homes in {self.root}: {error.strerror}. Set sandbox.homes"
            ) from None
        self._git_identity = _git_identity()
        # A worker that stopped has left these, and their runs may go on.
        self._runs = {each.name for each in self.root.iterdir()}

    def of(self, run: str) -> tuple[Path, Path]:
        """Its home and its temporary folder."""
        home, temporary = self.root / run / "home", self.root / run / "tmp"
        self._runs.add(run)
        if not temporary.is_dir():
            self._make_root()  # The system may have tidied it away.
            home.mkdir(parents=True, exist_ok=True)
            # Only as a new file, which is never opened through a link.
            with suppress(FileExistsError), (home / ".gitconfig").open("x") as file:
                file.write(self._git_identity)
            temporary.mkdir(exist_ok=True)
        return home, temporary

    def runs(self) -> Collection[str]:
        return self._runs

    async def end_run(self, run: str) -> None:
        self._runs.discard(run)
        await asyncio.to_thread(_remove, self.root / run)

    def _make_root(self) -> None:
        self.root.mkdir(mode=0o700, exist_ok=True)
        found = self.root.lstat()
        if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
            raise PermissionError(None, "it is not a folder of this user's")


def _remove(folder: Path) -> None:
    """Go leaves read-only folders, and Python's own rmtree gives up on deep ones. Neither follows links."""
    for command in (("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        subprocess.run([*command, folder], stderr=subprocess.DEVNULL)


def _git_identity() -> str:
    """Git will not commit without a name. The rest of the user's configuration may hold logins."""
    lines = ["[user]"]
    with suppress(FileNotFoundError):
        for key in ("name", "email"):
            asked = subprocess.run(
                ["git", "config", "--global", f"user.{key}"], capture_output=True, text=True
            )
            if value := asked.stdout.strip().replace("\\", "\\\\").replace('"', '\\"'):
                lines.append(f'\t{key} = "{value}"')
    return "\n".join(lines) + "\n"

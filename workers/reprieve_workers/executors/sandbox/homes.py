"""Each run's own home and temporary folder, which the workers of one machine share."""

import base64
import fcntl
import hashlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.stack_directory import PASSWORD_FILE

# A socket's path may have 107 bytes, and pytest puts 64 of them below $TMPDIR.
_SHORT = 7
# To git, worktrees outside the sandbox seem to be gone, and their reflogs cannot be locked.
_GENTLE_GC = "[gc]\nworktreePruneExpire = never\nreflogExpire = never\nreflogExpireUnreachable = never\n"


class Home:
    """One run's folders in one workspace. Commands never see `own`, but only some of the folders in it."""

    def __init__(self, root: Path, run: str, workspace: Path) -> None:
        digest = hashlib.sha256(run.encode() + bytes(workspace)).digest()
        name = base64.urlsafe_b64encode(digest).decode()[:_SHORT]
        self.own, self.temporary = root / run / name, root / name
        self.folder, self.covers = self.own / "home", self.own / "covers"
        self._unwritten: dict[Path, str] = {}

    def fill(self, file: Path, text: str) -> None:
        """Writes a file that is absent or empty. If the disk is full, `catch_up` tries again."""
        self._unwritten[file] = text
        with suppress(OSError):
            descriptor = self._open(file)
            try:
                if not os.fstat(descriptor).st_size and os.write(descriptor, data := text.encode()) < len(
                    data
                ):
                    os.ftruncate(descriptor, 0)
                else:
                    del self._unwritten[file]
            finally:
                os.close(descriptor)

    def catch_up(self) -> None:
        for file, text in list(self._unwritten.items()):
            self.fill(file, text)

    def _open(self, file: Path) -> int:
        """Never through a link, which a command may have made."""
        with ExitStack() as opened:
            folder = os.open(self.own, os.O_RDONLY)
            opened.callback(os.close, folder)
            for name in file.parent.relative_to(self.own).parts:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                opened.callback(os.close, folder)
            return os.open(
                file.name, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder
            )


class Homes:
    def __init__(self, settings: Settings) -> None:
        address, chosen = settings.address(), settings.sandbox.homes
        if not chosen and address.path and Path(address.path).with_name(PASSWORD_FILE).exists():
            chosen = Path(address.path).parent  # A private stack's folder, which goes with it.
        # Workers may spell one Redis differently, so all of a user's have one root. But each removes the
        # folders of runs that its Redis does not know, so it must tell which runs are its own.
        name, self._mark = _digest(os.geteuid()), f"of-{_digest(f'{address} {address.db}')}"
        parent = (chosen or Path(tempfile.gettempdir())).expanduser().resolve()
        self.root = parent / (name if chosen else f"reprieve-{name}")
        try:
            self._make_root()
        except OSError as error:
            raise SettingsError(
                f"cannot keep the runs' homes in {self.root}: {error.strerror}. Set sandbox.homes"
            ) from None
        self._gitconfig = _git_identity() + _GENTLE_GC
        self._runs: set[str] = set()
        self._locks: dict[str, int] = {}
        """Each worker that uses a run's folders has a shared lock on them."""

    def runs(self) -> set[str]:
        """Those that have folders here, whichever worker made them: it may stop before they end."""
        with suppress(OSError):  # A heartbeat must not fail for it.
            self._runs = {
                name
                for name in os.listdir(self.root)  # noqa: PTH208
                if name in self._runs or (len(name) > _SHORT and (self.root / name / self._mark).exists())
            }
        return self._runs

    def make(self, run: str, workspace: Path, files: Mapping[str, str]) -> Home:
        """`files` has the texts that the home starts with, by their paths in it."""
        self._make_root()  # The system may have tidied it away.
        home = Home(self.root, run, workspace)
        for folder in (self.root / run / self._mark, home.folder, home.covers, home.temporary):
            folder.mkdir(parents=True, exist_ok=True)
        if run not in self._locks:
            lock = self._locks[run] = os.open(self.root / run, os.O_RDONLY)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        for name, text in {".gitconfig": self._gitconfig, **files}.items():
            home.fill(home.folder / name, text)
        return home

    def remove(self, run: str) -> None:
        """Leaves them if another worker still uses them."""
        self._runs = self._runs - {run}
        with suppress(FileNotFoundError, BlockingIOError), ExitStack() as opened:
            lock = self._locks.pop(run, None) or os.open(self.root / run, os.O_RDONLY)
            opened.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folders = [*(self.root / each.name for each in (self.root / run).iterdir()), self.root / run]
            # Go leaves read-only folders, and Python's rmtree gives up on deep ones. Neither follows links.
            for command in (("chmod", "-R", "u+rwX"), ("rm", "-rf")):
                subprocess.run([*command, *folders], stderr=subprocess.DEVNULL)

    def _make_root(self) -> None:
        self.root.mkdir(mode=0o700, exist_ok=True)
        found = self.root.lstat()
        if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
            raise PermissionError(None, "it is not a folder of this user's")


def _digest(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:6]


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

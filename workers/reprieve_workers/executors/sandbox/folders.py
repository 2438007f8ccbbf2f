"""What every sandboxed process may read and write, and which folders can therefore not be workspaces."""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from reprieve_policies.limits.off_limits import Isolation, OffLimits, overlap
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.stack_directory import stacks_folder
from reprieve_workers.executors.sandbox.links import links_in, links_on_the_way, outermost, real
from reprieve_workers.executors.sandbox.own_settings import SETTINGS, with_settings_hidden
from reprieve_workers.executors.sandbox.variables import READABLE, TOOLCHAIN_HOMES
from reprieve_workers.processes.confinement import LIST, ON_A_FILE, READ, UNLISTED_FILES, WRITE, Grant

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/nix/store", "/snap"),
    *("/etc/resolv.conf", "/var/lib/ca-certificates", "/var/lib/dpkg", "/var/cache/fontconfig"),
)
_ETC = Path("/etc")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# What programs need from beside their `bin`. Not all of it: ~/.cargo, for one, also holds a login.
_TOOLCHAIN_PARTS = (
    *_PROGRAM_FOLDERS,
    *("lib", "lib64", "libexec", "include", "share", "ssl", "conf", "jmods", "pkg", "src", "go.env"),
    *("pyvenv.cfg", "version", "versions", "plugins", "pyenv.d", "rbenv.d", "installs"),
    *("toolchains", "settings.toml", "host", "sdk", "shared", "packs", "Cellar", "opt"),
    "update-hashes",  # rustup fails if it can neither see this nor make it.
)


class Folders:
    def __init__(
        self,
        settings: Settings,
        variables: Mapping[str, str],
        homes: Path,
        isolation: Isolation,
        needed: Iterable[str] = (),
    ) -> None:
        """`needed` are more paths that programs will read, such as certificates."""
        private = _private_paths(settings, homes)
        named_code = [*_python_code(settings), *variables.get("PATH", "").split(os.pathsep)]
        code = real(named_code)
        tenants = {root: name for name in settings.tenants for root in settings.roots_of(name)}
        roots = [root.expanduser().resolve() for root in settings.workspace_roots]
        unshared = private | dict.fromkeys([*roots, *tenants], "workspaces")
        # The worker's own roots are left out: by default they are its folder, which may hold a toolchain.
        closed = dict.fromkeys(
            [stacks_folder().resolve(), settings.logs_folder(), settings.workspaces.work_folder()],
            "Reprieve's stored data",
        ) | {root: f"the workspaces of tenant {name}" for root, name in tenants.items()}
        read = _configured("read", settings.sandbox.read, unshared, closed)
        write = _configured("write", settings.sandbox.write, unshared, closed)
        for path in write:
            if ours := overlap(path, code):
                raise SettingsError(
                    f"sandbox.write has {path}, but the worker runs code from {ours}, outside the sandbox: "
                    "name another folder"
                )
        hidden = {*unshared, *_unreadable_to_others(_ETC)}
        named: list[str | Path] = [
            *_SYSTEM,
            *_toolchains(variables),
            *(variables.get(name, "") for name in READABLE),
            *needed,
        ]
        if isolation == "namespaces":  # File tools run inside, and load some of their modules late.
            self.python = _installed_python()
            named += [*self.python, *_own_packages(), Path(sys.base_prefix, "lib")]
        found = outermost(real(named))
        readable = outermost([*(part for path in found for part in _without(path, hidden)), *read])
        shared = outermost([*readable, *write, Path("/dev"), _ETC])
        self.write, self.read = write, [path for path in readable if path != Path("/proc")]
        self.off_limits = OffLimits(
            private=private, homes=homes, code=code, shared=shared, isolation=isolation
        )
        if isolation == "namespaces":
            # A mount for each piece of /etc would be slow, so it is mounted whole, and parts are covered.
            self.mounted = outermost([*self.read, _ETC])
            self.denied = outermost(path for path in hidden if _ETC in path.parents)
            # Folders that are mounted piece by piece lack their links, and those on PATH lead elsewhere.
            split = {folder for path in hidden for folder in path.parents if folder != _ETC}
            linking = [folder for folder in split if any(map(folder.is_relative_to, found))]
            linking += [folder for folder in code if not overlap(folder, real(_SYSTEM))]
            named += [*settings.sandbox.read, *settings.sandbox.write, *named_code]
            named += [variables.get(name, "") for name in TOOLCHAIN_HOMES]
            self.links = links_on_the_way([*named, *(link for each in linking for link in links_in(each))])
            self.off_limits = with_settings_hidden(self.off_limits, settings, links_on_the_way(named_code))
        self.for_programs = [
            *(grant(path, READ) for path in readable),
            *(grant(path, WRITE) for path in [*write, *real(_DEVICES)]),
            ("/etc", LIST),
            # Locks between processes live here. Their names are random, and cannot be listed.
            *((str(path), UNLISTED_FILES) for path in real(["/dev/shm"])),
        ]
        python = outermost(real([*sys.path, Path(__file__).parents[2]]))
        self.for_file_tools = [
            *(grant(part, READ) for path in python for part in _without(path, hidden)),
            *(grant(path, READ) for path in self.read),
            *(grant(path, WRITE) for path in write),
            grant(Path(os.devnull), WRITE),
        ]
        """They run inside a process of the worker's, so they get its modules, and never /proc."""


def grant(path: Path, rights: int) -> Grant:
    return str(path), rights if path.is_dir() else rights & ON_A_FILE


def _private_paths(settings: Settings, homes: Path) -> dict[Path, str]:
    address = settings.address()
    private = dict.fromkeys(real([Path.cwd(), *settings.own_files()]), SETTINGS)
    private |= dict.fromkeys(real([address.path or ""]), "Redis's socket")
    private = dict.fromkeys(real([Path.home()]), "the home of the worker's user") | private
    private |= dict.fromkeys(real([stacks_folder()]), "Reprieve's stored data")
    private |= dict.fromkeys(filter(None, [settings.workspaces.store_folder()]), "the store")
    private |= {settings.workspaces.work_folder(): "the runs' own workspaces"}
    return private | {homes: "the runs' home folders", settings.logs_folder(): "the logs of calls' output"}


def _installed_python() -> list[str]:
    """The part of `sys.path` that has the standard library and installed packages."""
    return [
        entry
        for entry in sys.path
        if Path(entry).is_dir()
        and (
            Path(entry).is_relative_to(sys.base_prefix) or entry.endswith(("site-packages", "dist-packages"))
        )
    ]


def _own_packages() -> list[str]:
    """An editable installation has them elsewhere."""
    names = ("reprieve_workers", "reprieve_scheduler", "reprieve_policies")
    return [folder for name in names for folder in sys.modules[name].__path__]


def _python_code(settings: Settings) -> Iterator[str | Path]:
    yield from (sys.executable, sys.prefix, Path(__file__).parents[2])
    # Workspaces usually lie inside the worker's own folder, where only its tool modules are code.
    yield from (entry for entry in sys.path if Path(entry).resolve() != Path.cwd())
    yield from (Path.cwd() / name.partition(".")[0] for name in settings.tool_modules)


def _configured(
    key: str, paths: Iterable[Path], unshared: Mapping[Path, str], closed: Mapping[Path, str]
) -> list[Path]:
    """None may hold what is `unshared`, or lie in what is `closed`."""
    found = [path.expanduser().resolve() for path in paths]
    for path in found:
        if not path.exists():
            raise SettingsError(f"sandbox.{key} has {path}, which does not exist: create it, or take it out")
        for inside, what in unshared.items():
            if inside.is_relative_to(path):
                raise SettingsError(
                    f"sandbox.{key} has {path}, which holds {what} ({inside}): name a narrower folder"
                )
        for around, what in closed.items():
            if path.is_relative_to(around):
                raise SettingsError(f"sandbox.{key} has {path}, which lies in {what}: name another folder")
    return found


def _toolchains(variables: Mapping[str, str]) -> Iterator[Path]:
    """The folders on PATH, those that their links lead to, and what the programs in them load."""
    folders = set(real(variables.get("PATH", "").split(os.pathsep)))
    system = real(_SYSTEM)
    for folder in [each for each in folders if not overlap(each, system)]:
        for target in real(links_in(folder)):
            packages = [each for each in target.parents if each.name == "node_modules"]
            if target.parent.name in _PROGRAM_FOLDERS and not packages:
                folders.add(target.parent)
            elif target.is_file():
                yield packages[-1] if packages else target
    yield from folders
    prefixes = {folder.parent for folder in folders if folder.name in _PROGRAM_FOLDERS}
    for prefix in prefixes.union(real(variables.get(name, "") for name in TOOLCHAIN_HOMES)):
        # Here the other folders are a person's own: ~/src, or the keyrings in ~/.local/share.
        is_personal = prefix.name == ".local" or prefix == Path.home().resolve() or prefix == prefix.parent
        yield from (prefix / part for part in (("lib",) if is_personal else _TOOLCHAIN_PARTS))


def _unreadable_to_others(top: Path) -> Iterator[Path]:
    """Those that we can open, as root can /etc/shadow without any capability. Each costs every call time."""
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in (*folders, *files)):
            with suppress(OSError):
                is_private = not path.lstat().st_mode & stat.S_IROTH
                if is_private and (os.access(path, os.R_OK) or os.access(path, os.X_OK)):
                    yield path


def _without(path: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """Landlock can only allow, so a folder with something hidden in it is granted piece by piece."""
    if not (inside := [each for each in hidden if each.is_relative_to(path)]):
        yield path
    elif path not in inside:
        with suppress(OSError):
            for child in path.iterdir():
                if not child.is_symlink():
                    yield from _without(child, inside)

"""What every sandboxed process may read and write, and which folders can therefore not be workspaces."""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from reprieve_policies.limits.off_limits import OffLimits, overlap
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.stack_directory import stacks_folder
from reprieve_workers.executors.sandbox.variables import READABLE, TOOLCHAIN_HOMES
from reprieve_workers.processes.confinement import LIST, ON_A_FILE, READ, UNLISTED_FILES, WRITE, Grant

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/nix/store", "/snap"),
    *("/etc/resolv.conf", "/var/lib/ca-certificates", "/var/lib/dpkg", "/var/cache/fontconfig"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# What programs need from beside their `bin`. Not all of it: ~/.cargo, for one, also holds a login.
_TOOLCHAIN_PARTS = (
    *_PROGRAM_FOLDERS,
    *("lib", "lib64", "libexec", "include", "share", "ssl", "conf", "jmods", "pkg", "src", "go.env"),
    *("pyvenv.cfg", "version", "versions", "plugins", "pyenv.d", "rbenv.d", "installs"),
    *("toolchains", "settings.toml", "host", "sdk", "shared", "packs", "Cellar", "opt"),
)


class Folders:
    def __init__(self, settings: Settings, variables: Mapping[str, str], homes: Path) -> None:
        private = _private_paths(settings, homes)
        code = _real([*_python_code(settings), *variables.get("PATH", "").split(os.pathsep)])
        tenants = {root: name for name in settings.tenants for root in settings.roots_of(name)}
        roots = [root.expanduser().resolve() for root in settings.workspace_roots]
        unshared = private | dict.fromkeys([*roots, *tenants], "workspaces")
        # The worker's own roots are left out: by default they are its folder, which may hold a toolchain.
        closed = {stacks_folder().resolve(): "Reprieve's stored data"} | {
            root: f"the workspaces of tenant {name}" for root, name in tenants.items()
        }
        read = _configured("read", settings.sandbox.read, unshared, closed)
        write = _configured("write", settings.sandbox.write, unshared, closed)
        for path in write:
            if ours := overlap(path, code):
                raise SettingsError(
                    f"sandbox.write has {path}, but the worker runs code from {ours}, outside the sandbox: "
                    "name another folder"
                )
        hidden = {*unshared, *_unreadable_to_others(Path("/etc"))}
        found = [
            *_real(_SYSTEM),
            *_toolchains(variables),
            *_real(variables.get(name, "") for name in READABLE),
        ]
        readable = _outermost(
            [*(part for path in _outermost(found) for part in _without(path, hidden)), *read]
        )
        shared = _outermost([*readable, *write, Path("/dev"), Path("/etc")])
        self.off_limits = OffLimits(private=private, homes=homes, code=code, shared=shared)
        self.for_programs = [
            *(grant(path, READ) for path in readable),
            *(grant(path, WRITE) for path in [*write, *_real(_DEVICES)]),
            ("/etc", LIST),
            # Locks between processes live here. Their names are random, and cannot be listed.
            *((str(path), UNLISTED_FILES) for path in _real(["/dev/shm"])),
        ]
        python = _outermost(_real([*sys.path, Path(__file__).parents[2]]))
        self.for_file_tools = [
            *(grant(part, READ) for path in python for part in _without(path, hidden)),
            grant(Path(os.devnull), WRITE),
        ]
        """They run inside a process of the worker's, so they get its modules, and never /proc."""


def grant(path: Path, rights: int) -> Grant:
    return str(path), rights if path.is_dir() else rights & ON_A_FILE


def _private_paths(settings: Settings, homes: Path) -> dict[Path, str]:
    address = settings.address()
    files = [".", ".env", "reprieve.toml", settings.mcp_file, (address.tls or {}).get("ssl_keyfile")]
    found = _real(Path(file).expanduser().absolute() for file in files if file)
    private = dict.fromkeys(found, "the worker's settings")
    private |= dict.fromkeys(_real([address.path or ""]), "Redis's socket")
    private = dict.fromkeys(_real([Path.home()]), "the home of the worker's user") | private
    private |= dict.fromkeys(_real([stacks_folder()]), "Reprieve's stored data")
    return private | {homes: "the runs' home folders"}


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
    folders = set(_real(variables.get("PATH", "").split(os.pathsep)))
    system = _real(_SYSTEM)
    for folder in [each for each in folders if not overlap(each, system)]:
        with suppress(OSError):
            for target in _real(entry for entry in folder.iterdir() if entry.is_symlink()):
                packages = [each for each in target.parents if each.name == "node_modules"]
                if target.parent.name in _PROGRAM_FOLDERS and not packages:
                    folders.add(target.parent)
                elif target.is_file():
                    yield packages[-1] if packages else target
    yield from folders
    prefixes = {folder.parent for folder in folders if folder.name in _PROGRAM_FOLDERS}
    for prefix in prefixes.union(_real(variables.get(name, "") for name in TOOLCHAIN_HOMES)):
        # Here the other folders are a person's own: ~/src, or the keyrings in ~/.local/share.
        is_personal = prefix.name == ".local" or prefix == Path.home().resolve() or prefix == prefix.parent
        yield from _real(prefix / part for part in (("lib",) if is_personal else _TOOLCHAIN_PARTS))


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


def _real(paths: Iterable[str | Path]) -> list[Path]:
    """Those that are absolute and exist, with their links followed."""
    expanded = [os.path.expanduser(path) for path in paths]  # noqa: PTH111 (Path's raises for an unknown user)
    return [Path(os.path.realpath(path)) for path in expanded if path[:1] == "/" and os.path.exists(path)]  # noqa: PTH110


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))

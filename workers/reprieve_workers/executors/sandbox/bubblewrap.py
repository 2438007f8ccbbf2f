"""Has bubblewrap make a sandbox, or finds the one that another worker of this host has made."""

import fcntl
import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from reprieve_workers.executors.sandbox.homes import Home
from reprieve_workers.executors.sandbox.layout import HOME, SCRATCH, Layout
from reprieve_workers.executors.sandbox.links import lies_in, real_folder
from reprieve_workers.executors.sandbox.network import Network, way_into_network
from reprieve_workers.processes.entering import OPEN_TO_ROOT
from reprieve_workers.processes.family import read_proc, status_of
from reprieve_workers.processes.namespaces import Namespaces

_COVERS = Path("/run/reprieve")
# Bash also reaps whatever is orphaned when a keeper is killed.
_FIRST_PROCESS = "trap '' INT TERM HUP; echo; exec >&- 2>&-; read"
_ASK_AGAIN_AFTER = 0.001


class NoNetwork(OSError):
    """The namespaces were made, but not their way out."""


def missing_package() -> str | None:
    """What to do about it."""
    for program, package in (("bwrap", "bubblewrap"), ("bash", "bash")):
        if not shutil.which(program):
            return f"install the package {package}, since {program} is not on the worker's PATH"
    return None


def hold_sandbox(
    home: Home, name: str, layout: Layout, network: Network, is_trial: bool
) -> tuple[Namespaces, bool]:
    """Also returns whether it is new. Blocks, and raises OSError. Workers that give one `name` share one.

    Those whose names agree only up to the hyphen have a sandbox each, with one network.
    """
    fifo, record = home.own / f"{name}.hold", home.own / f"{name}.first"
    with ExitStack() as cleanup, ExitStack() as on_failure:
        lock = os.open(home.own, os.O_RDONLY)
        cleanup.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if found := _find(record, layout.workspace, network):
            on_failure.callback(found.close)
            ended = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
            cleanup.callback(os.close, ended)
            network.follow(found.first, ended)
            on_failure.pop_all()
            return found, False
        others = home.own.glob(f"{name.partition('-')[0]}-*.first") if network.is_private else ()
        if sibling := next(filter(None, (_find(each, layout.workspace, network) for each in others)), None):
            cleanup.callback(sibling.close)
        covers = _write_covers(home, name, layout.covers)
        fifo.unlink(missing_ok=True)
        os.mkfifo(fifo, 0o600)
        ended = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
        cleanup.callback(os.close, ended)
        hold = os.open(fifo, os.O_WRONLY)
        cleanup.callback(os.close, hold)
        os.set_blocking(ended, True)
        options = list(_mounts(home, layout))
        if sibling:
            enter, descriptors = cleanup.enter_context(way_into_network(sibling.first))
            options += ["--uid", str(os.geteuid()), "--gid", str(os.getegid())]
            # Our process 1 holds the other sandbox, with which the network would end.
            keys = [*descriptors, sibling.hold]
            first = _start(options, ended, lambda first: network.follow(first, ended), enter, keys)
        else:
            options += ["--unshare-net"] * network.is_private
            first = _start(options, ended, lambda first: network.attach(first, ended, is_trial))
        made = Namespaces(first, os.dup(hold), covers, not network.is_private)
        on_failure.callback(made.close)
        _require_real(made, layout.movable)
        with suppress(OSError):  # On a full disk `rm` must still run. The sandbox is then ours alone.
            record.write_text(json.dumps([first, _birth_of(first), covers, list(network.indexes.hosts)]))
        on_failure.pop_all()
        return made, True


def cover_of(home: Home, namespaces: Namespaces, path: Path) -> Path:
    """The host's file that is laid over `path`."""
    return home.covers / Path(namespaces.covers[str(path)]).relative_to(_COVERS)


def _find(record: Path, workspace: Path, network: Network) -> Namespaces | None:
    with suppress(OSError, ValueError), ExitStack() as unless_fit:
        first, born, covers, hosts = json.loads(record.read_text())
        hold = os.open(record.with_suffix(".hold"), os.O_WRONLY | os.O_NONBLOCK)
        found = Namespaces(first, hold, covers, not network.is_private)
        unless_fit.callback(found.close)
        if _birth_of(first) == born and found.shows(workspace, workspace.stat()):
            network.open_too(hosts)  # Its maker's PATH may have package managers that ours lacks.
            unless_fit.pop_all()
            return found
    return None


def _birth_of(pid: int) -> int:
    return int(status_of(pid)[19])


def _write_covers(home: Home, name: str, covers: Mapping[Path, str | None]) -> dict[str, str]:
    """Returns where each is found inside."""
    (home.covers / name).mkdir(exist_ok=True)
    for index, (path, text) in enumerate(covers.items()):
        cover = home.covers / name / str(index)
        if text is not None:
            cover.write_bytes(b"")
            home.fill(cover, text)
        elif not cover.exists():
            cover.mkdir(0) if path.is_dir() else cover.touch(0)
    return {str(path): str(_COVERS / name / str(index)) for index, path in enumerate(covers)}


def _start(
    options: Iterable[str],
    ended: int,
    attach_network: Callable[[int], None],
    enter: Sequence[str] = (),
    keys: Sequence[int] = (),
) -> int:
    """Returns the host's id of process 1, once the sandbox is whole."""
    told, tell = os.pipe()
    command = [*enter, shutil.which("bwrap") or "bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc"]
    # Process 1 has a keeper's rank, so that no command can trace it and keep it from ending.
    command += ["--cap-drop", "ALL", "--cap-add", "CAP_WAKE_ALARM", "--cap-add", "CAP_BLOCK_SUSPEND"]
    command += ["--as-pid-1", "--new-session", "--info-fd", str(tell), *options, "--chdir", "/"]
    command += [os.path.realpath(shutil.which("bash") or ""), "--norc", "-c", _FIRST_PROCESS]
    with os.fdopen(told, "rb") as info:
        try:
            bwrap = subprocess.Popen(
                command,
                stdin=ended,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[tell, *keys],
                env={},
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(tell)
        threading.Thread(target=bwrap.wait, daemon=True).start()
        first, trouble = int(json.loads(info.read() or "{}").get("child-pid", 0)), None
    try:
        # The network is set up while bubblewrap mounts. It needs only the user, which is mapped before that.
        while not read_proc(f"{first}/gid_map") and bwrap.returncode is None:
            time.sleep(_ASK_AGAIN_AFTER)
        attach_network(first)
    except OSError as error:
        trouble = error
    _until_whole(bwrap)
    if trouble:
        raise NoNetwork(str(trouble))
    return first


def _until_whole(bwrap: subprocess.Popen[bytes]) -> None:
    assert bwrap.stdout
    complaints = []
    with bwrap.stdout:
        for line in bwrap.stdout:
            if line == b"\n":
                return
            complaints.append(line.decode(errors="replace").strip())
    raise OSError(" ".join(complaints) or f"bubblewrap exited with code {bwrap.wait()}")


def _mounts(home: Home, layout: Layout) -> Iterator[str]:
    scratch = dict(zip(SCRATCH, (home.temporary, home.own / "var-tmp", home.own / "shm"), strict=True))
    own = {HOME: home.folder, **scratch}
    scaffolds = layout.scaffolds()
    for top, folder in scratch.items():
        folder.mkdir(exist_ok=True)
        for path in (*scaffolds, *layout.read, *layout.write, *layout.links):
            if path != top and lies_in(path, top):
                # An earlier sandbox's commands may have left a link here, which bubblewrap would follow.
                way = path.relative_to(top).parts
                for depth in (1, 2):
                    if (step := folder.joinpath(*way[:depth])).is_symlink():
                        step.unlink()
                if path in scaffolds and len(way) > 1:  # A mount cannot be renamed, and so replaced.
                    own[top / way[0]] = folder / way[0]
                    own[top / way[0]].mkdir(exist_ok=True)
    steps: list[tuple[Path, *tuple[str, ...]]] = [
        (path, "--bind", str(folder)) for path, folder in own.items()
    ]
    steps += [(path, "--tmpfs") for path in scaffolds]
    steps += [(path, "--ro-bind-try", str(path)) for path in layout.read]
    steps += [
        (path, "--dev-bind" if path.is_relative_to("/dev") else "--bind", str(path)) for path in layout.write
    ]
    steps += [(path, "--symlink", target) for path, target in layout.links.items()]
    yield from ("--proc", "/proc", "--dev", "/dev", "--ro-bind", str(home.covers), str(_COVERS))
    for name in OPEN_TO_ROOT if os.geteuid() == 0 else ():
        yield from ("--ro-bind-try", f"/proc/{name}", f"/proc/{name}")
    for path, *words in sorted(steps, key=lambda step: len(step[0].parts)):
        yield from (*words, str(path))
    for path in (*scaffolds, Path("/dev"), Path("/")):
        yield from ("--remount-ro", str(path))


def _require_real(made: Namespaces, folders: Iterable[Path]) -> None:
    """A command may have swapped one for a link since it was checked, and bubblewrap would follow that."""
    for folder in folders:
        with real_folder(folder) as found:
            if not made.shows(folder, os.fstat(found)):
                raise OSError(f"{folder} was replaced meanwhile")

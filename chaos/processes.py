"""Follows, through the operating system, the processes that only Reprieve can end."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_SANDBOX_HELPERS = ("bwrap", "slirp4netns", "nft", "nsenter")
_HOLDS_A_NAMESPACE = re.compile(r"(net|mnt|pid|user|ipc):\[\d+\]|/dev/net/tun|.*\.hold( \(deleted\))?")


class _Seen(NamedTuple):
    process: psutil.Process
    parent: int
    namespace: str
    own_id: int
    """As it is numbered in that namespace."""


def _lives(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _namespace_of(pid):
    return str(Path(f"/proc/{pid}/ns/pid").readlink())


def _look_at(pid):
    with suppress(OSError, psutil.Error):
        status = Path(f"/proc/{pid}/status").read_bytes()
        parent, own_id = (re.search(rb"\n%b:.*\t(\d+)" % name, status)[1] for name in (b"PPid", b"NSpid"))
        return _Seen(psutil.Process(pid), int(parent), _namespace_of(pid), int(own_id))
    return None


def _working_in(folder):
    """What a trial starts works in or below the trial's own folder, apart from the parts of a sandbox."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(folder)
    ]


class ProcessWatch:
    """Notes when each process named in the `pids` file was first and last seen alive.

    It also remembers every descendant of a worker, since an orphan no longer shows whose it was.
    """

    def __init__(self, stage):
        self._stage = stage
        self.living, self.first_seen, self.last_seen = [], {}, {}
        self.sandboxes = 0
        self._table, self._offspring = {}, {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def all_of_the_trial(self):
        processes = {*_working_in(self._stage.folder), *(seen.process for seen in self._offspring.values())}
        return list(filter(_lives, processes))

    def parts_of_sandboxes(self):
        """Their processes and helpers, and the descriptors by which any process of ours keeps one."""
        parts, ours = [], _namespace_of(os.getpid())
        workers = [_look_at(worker.pid) for worker in self._stage.workers.values()]
        for seen in filter(None, [*workers, *self._offspring.values()]):
            with suppress(psutil.Error, OSError):
                process, name = seen.process, seen.process.name()
                if _lives(process) and (seen.namespace != ours or name in _SANDBOX_HELPERS):
                    parts.append(f"process {process.pid} ({name})")
                for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(OSError):
                        if _HOLDS_A_NAMESPACE.fullmatch(held := str(descriptor.readlink())):
                            parts.append(f"{held}, open in {process.pid} ({name})")
        return parts

    def _watch(self):
        with (self._stage.marks / "pids").open() as listing:
            while not self._ended.wait(0.1):
                known, named = list(self.living), listing.readlines()
                self._read_table()
                by_own_id = {
                    (seen.namespace, seen.own_id): seen.process for seen in self._table.values() if seen
                }
                for name, own_id, namespace in map(str.split, named):
                    self.first_seen[name] = time.time()
                    if process := by_own_id.get((namespace, int(own_id))):
                        known.append((name, process))
                now = time.time()
                self.living = [(name, process) for name, process in known if _lives(process)]
                self.last_seen |= {name: now for name, _ in self.living}

    def _read_table(self):
        self._table = {
            pid: self._table[pid] if pid in self._table else _look_at(pid) for pid in psutil.pids()
        }
        workers = {worker.pid for worker in self._stage.workers.values()}
        offspring = {pid: seen for pid, seen in self._offspring.items() if pid in self._table}
        for pid, seen in self._table.items():
            if seen and pid not in offspring and (seen.parent in workers or seen.parent in offspring):
                offspring[pid] = seen
                self.sandboxes += seen.own_id == 1
        self._offspring = offspring

"""Follows, through the operating system, the processes that only Reprieve can end."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil


def _lives(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def working_in(folder):
    """Everything that a trial starts, however indirectly, works in or below the trial's own folder."""
    return [
        process
        for process in psutil.process_iter(["cwd", "name"])
        if process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(folder) and _lives(process)
    ]


class ProcessWatch:
    """Notes when each process named in the `pids` file was first and last seen alive."""

    def __init__(self, folder):
        self._listing = folder / "pids"
        self.living, self.first_seen, self.last_seen = [], {}, {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def _watch(self):
        with self._listing.open() as listing:
            while not self._ended.wait(0.1):
                known = list(self.living)
                for name, pid in map(str.split, listing.readlines()):
                    self.first_seen[name] = time.time()
                    with suppress(psutil.NoSuchProcess):
                        known.append((name, psutil.Process(int(pid))))
                now = time.time()
                self.living = [(name, process) for name, process in known if _lives(process)]
                self.last_seen |= {name: now for name, _ in self.living}

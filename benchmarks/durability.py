"""What a call pays for writes that outlast a crash or a failover."""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import ms, show, succeeded
from tests.support.cluster import Cluster
from tests.support.sentinel import SentinelCluster

_CALLS = 300
_SETUPS = {
    "appendfsync everysec": (Cluster, {}),
    "appendfsync always": (Cluster, {"redis_options": ["--appendfsync", "always"]}),
    "Sentinel, redis_replicas = 0": (SentinelCluster, {"redis_replicas": 0}),
    "Sentinel, waiting for its replica": (SentinelCluster, {}),
}


def _timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _one_call(folder, kind, settings):
    with kind(folder, **settings) as stack:
        stack.worker("file")
        run = stack.client().start_run(folder)
        (folder / "note").write_text("text")
        return [_timed(lambda: succeeded(run.call("read_file", {"path": "note"}))) for _ in range(_CALLS)]


def _one_sync(folder):
    with (folder / "synced").open("wb", buffering=0) as file:
        return [_timed(lambda: (file.write(b"x" * 1000), os.fsync(file))) for _ in range(_CALLS)]


def main():
    # Not in /tmp, which may be memory.
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        show("one sync of this disk, median", f"{ms(_one_sync(Path(folder))):.2f} ms")
        for label, setup in _SETUPS.items():
            samples = _one_call(Path(tempfile.mkdtemp(dir=folder)), *setup)
            show(f"read_file, median: {label}", f"{ms(samples):.2f} ms")

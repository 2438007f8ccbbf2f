"""A snapshot and a restore cost about what tar with zstd does, and a second diff next to nothing."""

import io
import resource
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measuring import show
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.storage.store import Store
from reprieve_scheduler.trees import baselines, patches
from reprieve_scheduler.trees.snapshots import Snapshots

_FILES, _ROUNDS = 5000, 5


def _repository(folder):
    """Real source files, from the packages that are installed."""
    packages = Path(sysconfig.get_path("purelib"))
    sources = sorted(path for path in packages.rglob("*.py") if path.stat().st_size < 100_000)
    files = []
    for index, source in enumerate(islice(cycle(sources), _FILES)):
        files.append(folder / str(index // len(sources)) / source.relative_to(packages))
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, files[-1])
    (folder / ".gitignore").write_text("*.log\n")
    (folder / "build.log").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=folder, check=True)
    shutil.rmtree(folder / ".git/objects")  # They would double the number of files.
    return files


def _timed(work):
    """Seconds by the clock, and of CPU."""

    def now():
        used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return time.monotonic(), sum(each.ru_utime + each.ru_stime for each in used)

    before = now()
    work()
    return [end - start for start, end in zip(before, now(), strict=True)]


def _compare(label, ours, theirs):
    rounds = [_timed(lambda n=n: ours(n)) + _timed(lambda n=n: theirs(n)) for n in range(_ROUNDS)]
    wall, cpu, tar_wall, tar_cpu = map(statistics.median, zip(*rounds, strict=True))
    figure = f"{wall:.2f} s, tar {tar_wall:.2f} s: {wall / tar_wall:.2f}x (CPU {cpu / tar_cpu:.2f}x)"
    show(label, figure, "1.3x", wall <= 1.3 * tar_wall)


def main():
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        files = _repository(work := top / "work-a")
        print(f"{len(files):,} files, {sum(file.stat().st_size for file in files) / 2**20:.0f} MB")
        snapshots, ids = Snapshots(Store(Settings(workspaces={"store": top / "store"})), None), []

        def shell(command):
            subprocess.run(command, shell=True, cwd=top, check=True)

        _compare(
            "snapshot, synced to disk",
            lambda n: ids.append(snapshots.save(work, owned=True)),
            lambda n: shell(f"tar --zstd -cf {n}.tar.zst -C work-a . && sync {n}.tar.zst"),
        )
        _compare(
            "restore, as a fork",
            lambda n: snapshots.restore(ids[n], top / f"work-{n}"),
            lambda n: shell(f"mkdir tar-{n} && tar --zstd -xf {n}.tar.zst -C tar-{n}"),
        )

        source = top / "side/source"
        show("noting a new workspace's source", f"{_timed(lambda: baselines.record(work, source))[0]:.2f} s")
        seconds = []
        for _ in range(1 + _ROUNDS):
            for file in files[::455]:
                file.write_bytes(file.read_bytes() + b"# more\n")
            out = io.BytesIO()
            seconds.append(_timed(lambda out=out: patches.diff(work, source, out, 2**30))[0])
            assert out.getvalue().count(b"diff --git") == 11
        later = statistics.median(seconds[1:])
        show("diff, of 11 changed files", f"{seconds[0]:.2f} s, then {later:.2f} s", "0.3 s", later < 0.3)

"""What has changed in a folder since a baseline, as a patch for `git apply`."""

import os
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import IO

from reprieve_scheduler.trees import folders
from reprieve_scheduler.trees.archives import too_large
from reprieve_scheduler.trees.baselines import Baseline, Digests, contents_of, git_mode
from reprieve_scheduler.trees.scratch_git import scratch_git
from reprieve_scheduler.trees.unignored import unignored

_AMBIGUOUS = re.compile(rb"^diff --git a/(?=.* /)(.+) b/\1$", re.MULTILINE)
_TO_ESCAPE = re.compile(rb'[\0-\x1f"\\]')


def diff(folder: str | Path, baseline: Path, out: IO[bytes], max_size: int) -> None:
    """Writes the patch to `out`, or nothing if there is no change. Raises TreeError."""
    with (
        folders.explained(f"compare {folder}"),
        folders.open_folder(None, os.path.realpath(folder)) as top,
        baseline.open("rb") as file,
        scratch_git(baseline) as git,
    ):
        before, digests = Baseline(file), Digests(baseline)
        changed, room = dict(before.entries), max_size
        # Git is given two commits that hold only the files that differ.
        with git.running("-c", "core.compression=1", "fast-import", "--quiet", "--depth=0") as (commands, _):
            _begin(commands, b"after")
            with closing(unignored(top, git, before.entries)) as files:
                for found in files:
                    entry, mode = changed.get(found.path), git_mode(found.status)
                    may_be_same = entry and entry.mode == mode and found.status.st_size <= max_size
                    if entry and may_be_same and digests.of(found) in entry.digests:
                        del changed[found.path]
                        continue
                    with contents_of(found) as contents:
                        if contents:
                            if (room := room - contents[0]) < 0:
                                raise too_large(max_size, found.path)
                            _add(commands, found.path, mode, *contents)
            _begin(commands, b"before")
            for path, entry in changed.items():
                _add(commands, path, entry.mode, entry.size, before.data(entry))
        digests.save()
        with git.running("diff-tree", "-r", "--binary", "--full-index", "before", "after", "--") as (
            _,
            patch,
        ):
            _copy(patch, out)


def _copy(patch: IO[bytes], out: IO[bytes]) -> None:
    """Quotes the names in headers where a folder's ends with a space, or `git apply` may not find them."""
    starts_line = True
    while chunk := patch.read(folders.CHUNK) + patch.readline(folders.CHUNK):
        if b" /" in chunk:
            lead = b"" if starts_line else b"+"
            chunk = _AMBIGUOUS.sub(rb'diff --git "a/\1" "b/\1"', lead + chunk)[len(lead) :]
        starts_line = chunk.endswith(b"\n")
        out.write(chunk)


def _begin(commands: IO[bytes], branch: bytes) -> None:
    commands.write(b"commit refs/heads/%s\ncommitter <> 0 +0000\ndata 0\n" % branch)


def _add(commands: IO[bytes], path: str, mode: int, size: int, data: Iterable[bytes]) -> None:
    quoted = _TO_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    commands.write(b'M %o inline "%s"\ndata %d\n' % (mode, quoted, size))
    commands.writelines(data)

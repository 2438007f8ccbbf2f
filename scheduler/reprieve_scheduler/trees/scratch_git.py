"""Runs git in an empty repository of our own. It is never shown a workspace, so it reads no configuration
or attributes that an agent wrote, and cannot be led through a link.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from reprieve_scheduler.errors import TreeError


class ScratchGit:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.repository = folder / "git"
        for name in ("objects", "refs"):
            (self.repository / name).mkdir(parents=True)
        (self.repository / "HEAD").write_text("ref: refs/heads/none\n")

    @contextmanager
    def running(self, *arguments: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Gives its input and output. Raises TreeError on leaving, if it failed."""
        if not (git := shutil.which("git")):
            raise TreeError("git is not on the worker's PATH: run `apt install git` or `brew install git`")
        env = {"GIT_DIR": str(self.repository), "GIT_WORK_TREE": str(self.folder), "GIT_FLUSH": "1"}
        env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "PATH": os.environ.get("PATH", "")}
        pipe = subprocess.PIPE
        with tempfile.TemporaryFile() as complaint:
            process = subprocess.Popen(
                [git, *arguments], cwd=self.folder, env=env, stdin=pipe, stdout=pipe, stderr=complaint
            )
            assert process.stdin and process.stdout
            try:
                with process.stdout, process.stdin:
                    yield process.stdin, process.stdout
                # `check-ignore` ends with 1 if nothing was ignored.
                has_failed = process.wait() not in (0, 1)
            except BrokenPipeError:
                has_failed = True
            finally:
                process.kill()
                process.wait()
            if has_failed:
                complaint.seek(0)
                cause = complaint.read(500).decode(errors="replace").strip().partition("\n")[0]
                raise TreeError(f"git failed: {cause or 'it was stopped'}")


@contextmanager
def scratch_git(beside: Path) -> Iterator[ScratchGit]:
    beside.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".git-", dir=beside.parent) as folder:
        yield ScratchGit(Path(folder).absolute())

"""Runs git in one directory, which may be only a part of its repository."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError
from reprieve_workers.tools.common.locks import locked
from reprieve_workers.tools.common.paths import existing_directory
from reprieve_workers.tools.common.programs import Reading, launcher, read_from

# With some of these, a user's configuration could hide a change or spoil a patch.
_SETTINGS = (
    *("color.ui=false", "color.diff=false", "color.status=false", "core.quotePath=false"),
    *("status.showUntrackedFiles=normal", "status.relativePaths=true", "diff.context=3"),
    *("log.showRoot=true", "log.follow=false", "log.showSignature=false", "i18n.logOutputEncoding=UTF-8"),
    "diff.autoRefreshIndex=false",
)
# Left alone, `status` and `diff` each take index.lock to refresh the index, and a commit then fails.
_READING = ("git", "--no-optional-locks", *(word for setting in _SETTINGS for word in ("-c", setting)))
_READING_VARIABLES = {"LANGUAGE": "en", "GIT_DIFF_OPTS": ""}
# In the shell, these would overrule the `repository` argument.
_LOCATIONS = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class NoRepository(ToolError):
    pass


class Git:
    def __init__(self, context: BuiltInContext, repository: str) -> None:
        self.context = context
        self.directory = existing_directory(context, repository, to_read=False)
        self.environment = _environment(context)
        facts = self.ask("rev-parse", "--is-shallow-repository", "--absolute-git-dir", "--show-prefix")
        shallow, _, places = facts.removesuffix("\n").partition("\n")
        if places.count("\n") > 1:  # A folder's name has a line break.
            git_dir = self.ask("rev-parse", "--absolute-git-dir").removesuffix("\n")
        else:
            git_dir = places.partition("\n")[0]
        self.is_shallow = shallow == "true"
        self.git_dir = Path(git_dir)
        self.prefix = places[len(git_dir) + 1 :]
        """The way down from the top of the repository: empty, or ending in a slash."""

    def pathspecs(self, names: Sequence[str]) -> list[str]:
        """Each name is marked as literal, since `--literal-pathspecs` would also apply inside hooks."""
        # With this variable on, git would read the mark as a part of the name.
        is_literal = self.environment.get("GIT_LITERAL_PATHSPECS", "").lower() in ("1", "true", "yes", "on")
        return ["--", *(("" if is_literal else ":(literal)") + name for name in names)]

    def scope(self, names: Sequence[str]) -> list[str]:
        # Given any path, git hides merges and empty commits. So `.` is passed only from a subdirectory.
        return self.pathspecs(names or ["."] * bool(self.prefix))

    def read(self, *arguments: str) -> AbstractContextManager[Reading]:
        return read_from([*_READING, *arguments], self.directory, env=self.environment | _READING_VARIABLES)

    def ask(self, *arguments: str, may_fail: bool = False) -> str:
        with self.read(*arguments) as reading:
            answer = os.fsdecode(reading.stdout.read())
        if reading.exit_code and not may_fail:
            raise failure(reading)
        return answer

    def change(self, arguments: list[str], names: Sequence[str], stdin: str = "") -> None:
        # Git passes options such as `-c` on to hooks, so it is given none.
        command = ["git", *arguments, *self.pathspecs(names)]
        # Git fails rather than waits when another writer has the index.
        with locked(self.context, [self.git_dir]):
            start = launcher.get().start
            git = start(command, cwd=self.directory, env=self.environment, stdin=subprocess.PIPE)
            git.communicate(stdin.encode())
        if git.returncode:
            self.context.exit_code = git.returncode
            raise ToolError(f"git {arguments[0]} failed; its output says why")


def failure(reading: Reading) -> ToolError:
    if reading.complaint.startswith("fatal: not a git repository"):
        return NoRepository(reading.complaint)
    cause = f"\n{reading.complaint}".partition("\nusage:")[0].strip()
    otherwise = "git does not take these arguments together" if reading.complaint else "git was stopped"
    return ToolError(cause or otherwise)


def _environment(context: BuiltInContext) -> dict[str, str]:
    """What git would have in the run's shell, such as an agent's socket, or the PATH that hooks need."""
    exported = {name: value for name, value in context.shell_exports.items() if name not in _LOCATIONS}
    if "PATH" in exported and not shutil.which("git", path=exported["PATH"] or ""):
        del exported["PATH"]
    merged = {**launcher.get().environment, **exported}
    return {name: value for name, value in merged.items() if value is not None}


def repository_around(path: Path, below: Path) -> Path | None:
    """The nearest folder with a `.git` that holds `path` or is it, if that lies strictly inside `below`."""
    folders = (folder for folder in (path, *path.parents) if below in folder.parents)
    return next((folder for folder in folders if os.path.lexists(folder / ".git")), None)

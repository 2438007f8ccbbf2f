"""The folders that cannot be workspaces in a sandbox."""

from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Literal

from pydantic import BaseModel, ConfigDict

Isolation = Literal["namespaces", "landlock"]


class OffLimits(BaseModel):
    """One worker's, with links followed. It publishes them, so that a client can tell before any call."""

    model_config = ConfigDict(frozen=True)

    private: dict[Path, str]
    """What no command may reach, and what each is."""
    homes: Path
    code: list[Path]
    shared: list[Path]
    isolation: Isolation = "landlock"
    hidden: list[Path] = []
    """Settings files that a workspace may hold, since commands can neither read nor change them."""
    frozen: list[Path] = []
    """Code that a workspace may hold, since commands cannot change it."""

    def objection(self, workspace: PurePath) -> str | None:
        """Why the sandbox would not hold if commands could write here, and what to do."""
        for path, what in self.private.items():
            if path.is_relative_to(workspace):
                return holds(what, path)
        if workspace.is_relative_to(self.homes):
            return "it is in a run's home folder. Use another folder"
        frozen = [path for path in self.frozen if workspace in path.parents]

        def exposed(paths: list[Path]) -> Iterable[Path]:
            return (path for path in paths if not any(map(path.is_relative_to, frozen)))

        if code := overlap(workspace, exposed(self.code)):
            return (
                f"the worker runs code from {code}, outside the sandbox. Use another folder, or start "
                "Reprieve from an installation elsewhere, with no part of this folder on PATH or PYTHONPATH"
            )
        if shared := overlap(workspace, exposed(self.shared)):
            return f"every run can read {shared}. Use another folder"
        return None


def unfit(workspace: PurePath | str, objection: str, has_tenants: bool) -> str:
    why = " to keep tenants apart" if has_tenants else ""
    return f"commands run in a sandbox{why}, so {str(workspace)[:1000]} cannot be a workspace: {objection}"


def holds(what: str, path: PurePath) -> str:
    return (
        f"it holds {what} ({path}). Use a folder of its own as the workspace, "
        "below or beside the one that has Reprieve's settings and that Reprieve starts in"
    )


def overlap(path: PurePath, others: Iterable[PurePath]) -> PurePath | None:
    """The first of `others` that holds `path`, or lies in it."""
    ours = path.parts
    return next((each for each in others if ours[: len(each.parts)] == each.parts[: len(ours)]), None)

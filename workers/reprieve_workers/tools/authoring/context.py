"""What a Python tool is told about its call, and how it reports trouble."""

import math
import sys
import threading
import time
from pathlib import Path
from typing import Any, Literal

from reprieve_scheduler.settings.sections import ToolSettings
from reprieve_workers.tools.authoring.sightings import Sightings

Reach = dict[str, Literal["read", "write"] | None]
"""What file tools may do in each folder. Of those that hold a path, the innermost decides."""


class ToolError(Exception):
    """Fails the call with this message and no traceback."""


class DependencyError(ToolError):
    """The service behind the tool could not be reached. Counts towards its circuit breaker."""


class Refusal(ToolError):
    """The call is not allowed and did nothing. It ends `refused`."""


def ending_for(error: ToolError) -> dict[str, Any]:
    """The fields of its call's result."""
    status = "refused" if isinstance(error, Refusal) else "failed"
    return {"status": status, "error": str(error), "transport": isinstance(error, DependencyError)}


class Context:
    """Passed to a tool that has a parameter annotated with this class."""

    def __init__(self, workspace: Path, run_id: str, seconds: float | None) -> None:
        self.workspace = workspace
        self.run_id = run_id
        self.cancelled = threading.Event()
        """Set when the call must stop. The process is killed after the grace period."""
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds

    def remaining(self) -> float | None:
        """Seconds until the hard limit, or None if there is none."""
        return None if self._deadline == math.inf else max(0.0, self._deadline - time.monotonic())

    def progress(self, line: str) -> None:
        """Add a line to the call's output, which its agent can read while the tool runs."""
        sys.stdout.write(f"{line}\n")


class BuiltInContext(Context):
    def __init__(self, workspace: Path, run_id: str, seconds: float | None, settings: ToolSettings) -> None:
        super().__init__(workspace, run_id, seconds)
        self.settings = settings
        self.reach: Reach = {}
        self.folders: dict[str, str] = {}  # The run's own, by the names that a shell has for them.
        self.exit_code: int | None = None
        self.attachments: list[dict[str, str]] = []  # MCP content blocks.
        self.sightings = Sightings(None)
        # Where the run's shell has moved, and what it has exported or unset. Only git tools are told.
        self.shell_directory: str | None = None
        self.shell_exports: dict[str, str | None] = {}

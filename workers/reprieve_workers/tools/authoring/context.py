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
    """Raise it in a tool to fail the call with just this message, and no traceback."""


class DependencyError(ToolError):
    """Raise it in a tool when the service behind it cannot be reached.

    The call fails, and counts towards the circuit breaker, as with ConnectionError and TimeoutError.
    """


class Refusal(ToolError):
    """The call is not allowed and did nothing. It ends `refused`."""


def ending_for(error: ToolError) -> dict[str, Any]:
    """The fields of its call's result."""
    status = "refused" if isinstance(error, Refusal) else "failed"
    return {"status": status, "error": str(error), "transport": isinstance(error, DependencyError)}


class Context:
    """Passed to a tool that has a parameter annotated `Context` or `Context | None`. Models never see it.

    workspace: the run's folder, which is also the current directory.
    run_id: the run's id.
    cancelled: a threading.Event that is set when the call must stop, `grace` seconds before it is killed.

    To test a tool, make one yourself, with the `seconds` until its hard limit, or None.
    """

    def __init__(self, workspace: Path, run_id: str, seconds: float | None) -> None:
        self.workspace = workspace
        self.run_id = run_id
        self.cancelled = threading.Event()
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds

    def remaining(self) -> float | None:
        """Return the seconds until the hard limit, or None if there is none."""
        return None if self._deadline == math.inf else max(0.0, self._deadline - time.monotonic())

    def progress(self, line: str) -> None:
        """Add `line` to the call's output, which its agent can read while the tool runs."""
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

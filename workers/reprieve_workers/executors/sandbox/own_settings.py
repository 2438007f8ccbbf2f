"""With namespaces, a workspace may hold the worker's own settings, since mounts can hide them."""

import sys
from collections.abc import Collection
from pathlib import Path

from reprieve_policies.limits.off_limits import OffLimits
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.sandbox.links import real

SETTINGS = "the worker's settings"
HIDDEN = "# Reprieve reads its settings from this file, so the sandbox hides it. It cannot be changed.\n"


def with_settings_hidden(
    off_limits: OffLimits, settings: Settings, links_to_code: Collection[Path]
) -> OffLimits:
    """A virtual environment that the worker runs from may lie there too, and is read-only.

    Hiding is not enough where the worker runs something else from its folder, or keeps tenants in it.
    """
    here, private = Path.cwd(), off_limits.private
    files = [here / "reprieve.toml", here / ".env"]
    hazards = {
        "tool_modules": settings.tool_modules,
        "tenants": settings.tenants,
        "MCP servers": settings.mcp_file or any(not server.url for server in settings.mcp.values()),
        "Python modules": here in real(sys.path),
        "links to settings": any(file.is_symlink() for file in files),
    }
    if hazard := next((name for name, is_there in hazards.items() if is_there), None):
        why = f"{SETTINGS}, which cannot be hidden where it has {hazard}"
        return off_limits.model_copy(
            update={"private": {path: why if what == SETTINGS else what for path, what in private.items()}}
        )
    files += [path for path, what in private.items() if what == SETTINGS and path.is_file()]
    changes = {
        "private": {path: what for path, what in private.items() if what != SETTINGS},
        "hidden": sorted(set(files)),
        "frozen": real([sys.prefix]),
        "code": [*off_limits.code, *links_to_code],
    }
    return off_limits.model_copy(update=changes)

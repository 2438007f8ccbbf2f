"""What a tenant may do."""

from fnmatch import fnmatchcase
from pathlib import PurePath

from pydantic import BaseModel, ConfigDict, PositiveInt


class TenantRule(BaseModel):
    """As workers publish it: without its tokens, and with the links in its roots followed."""

    model_config = ConfigDict(frozen=True)

    workspace_roots: tuple[str, ...] | None = None
    """None leaves it the worker's own."""
    tools: tuple[str, ...] = ("*",)
    max_running: PositiveInt | None = None

    def has_tool(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def has_workspace(self, folder: str) -> bool:
        roots = self.workspace_roots
        return roots is None or any(map(PurePath(folder).is_relative_to, roots))

    def outside_roots(self, tenant: str, folder: str) -> str:
        return (
            f"the workspace {folder[:1000]} leads outside the workspace_roots of tenant {tenant} "
            f"({', '.join(self.workspace_roots or ())}): use a folder inside"
        )

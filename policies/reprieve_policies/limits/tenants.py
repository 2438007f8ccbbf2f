"""What a tenant may do."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from reprieve_policies.limits.off_limits import overlap
from reprieve_policies.limits.program_calls import GRANTED_BY, is_for_programs

Priority = Literal["normal", "low"]


class TenantRule(BaseModel):
    """As workers publish it: without its tokens, and with the links in its roots followed."""

    model_config = ConfigDict(frozen=True)

    workspace_roots: tuple[str, ...] | None = None
    """None if no worker has said."""
    tools: tuple[str, ...] = ("*",)
    max_running: PositiveInt | None = None
    priority: Priority = "normal"

    def has_tool(self, tool: str) -> bool:
        if is_for_programs(tool):
            return tool not in GRANTED_BY or any(map(self.has_tool, GRANTED_BY[tool]))
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def has_workspace(self, folder: str) -> bool:
        roots = self.workspace_roots
        return roots is None or any(map(PurePath(folder).is_relative_to, roots))

    def outside_roots(self, tenant: str, folder: str) -> str:
        return (
            f"the workspace {folder[:1000]} leads outside the workspace_roots of tenant {tenant} "
            f"({', '.join(self.workspace_roots or ())}): use a folder inside"
        )


def closed_to_token(tenants: Iterable[TenantRule], named: str, real: str) -> str | None:
    """Why a token with no tenant may not work in `named`, which leads to `real`. It names no tenant."""
    roots = (PurePath(root) for rule in tenants for root in rule.workspace_roots or ())
    if not (root := overlap(PurePath(real), roots)):
        return None
    relation = "leads into" if PurePath(real).is_relative_to(root) else "holds"
    return (
        f"the workspace {named[:1000]} {relation} a tenant's folder, which only that tenant's tokens reach: "
        "name a workspace beside the tenants' folders"
    )

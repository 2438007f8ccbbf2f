"""Where a worker lets each caller work."""

from itertools import combinations
from pathlib import Path

from reprieve_policies.limits.off_limits import overlap
from reprieve_policies.limits.tenants import closed_to_token
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.model import Settings


class Roots:
    """Makes tenants' default roots. Raises SettingsError if two tenants would share a folder.

    Only a worker can tell, since paths start from its folder and links lead where they do on its machine.
    """

    def __init__(self, settings: Settings) -> None:
        self.own = [root.expanduser().resolve() for root in settings.workspace_roots]
        self.work_folder = settings.workspaces.work_folder()
        self._tenants = settings.rules().tenant_rules
        roots = {name: settings.roots_of(name) for name in settings.tenants}
        for one, other in combinations(roots, 2):
            for root in roots[one]:
                if theirs := overlap(root, roots[other]):
                    raise SettingsError(
                        f"the roots of tenants {one} ({root}) and {other} ({theirs}) overlap: "
                        "give each workspace_roots that neither hold nor lie in the other's"
                    )
        for name, root in settings.default_roots().items():
            try:
                root.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SettingsError(
                    f"cannot make {root}, the folder of tenant {name} ({error.strerror}): "
                    f"make it, or set tenants.{name}.workspace_roots"
                ) from None

    def objection(self, named: str, real: str, tenant: str | None, by_token: bool) -> str | None:
        """`real` is where the workspace `named` leads. A token's holder is not told that of a tenant's."""
        if Path(real).is_relative_to(self.work_folder):
            return f"{named} lies among the runs' own workspaces: attach to its run, or start from a snapshot"
        if tenant and not (rule := self._tenants[tenant]).has_workspace(real):
            return rule.outside_roots(tenant, named)
        if by_token and not tenant and (problem := closed_to_token(self._tenants.values(), named, real)):
            return problem
        if any(map(Path(real).is_relative_to, self.own)):
            return None
        return (
            f"the workspace {real} is outside the worker's workspace_roots "
            f"({', '.join(map(str, self.own))}): use a folder inside, or add it to them"
        )

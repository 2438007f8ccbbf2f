"""Tells the other workers of this host what each run holds here, and hears the same from them.

While Redis is away, each worker holds its own part of a run to the whole limit.
"""

from reprieve_policies.limits.resources import Resource, Share
from reprieve_scheduler.ledger.store import Ledger
from reprieve_workers.runtime.bulletin import Bulletin


class Neighbours(Bulletin[dict[Resource, Share]]):
    """Its runs are those that head each family."""

    def __init__(self, ledger: Ledger, host: str, worker: str) -> None:
        super().__init__(ledger, host, worker, dict[Resource, Share])

    def shares_of(self, family: str, resource: Resource) -> list[Share]:
        return [theirs[resource] for theirs in self.heard_of(family) if resource in theirs]

"""Finds the processes that work for a call from outside its tree, as a build daemon does."""

from collections.abc import Collection, Iterable

from reprieve_workers.processes.family import Census
from reprieve_workers.processes.inspector import Inspector
from reprieve_workers.processes.meter import Meter


class Daemons:
    """Those of one call. Each is followed with all that it has started."""

    def __init__(self) -> None:
        self.meters: dict[int, Meter] = {}

    def find(
        self, ends: Collection[str], keepers: Iterable[int], census: Census, inspector: Inspector
    ) -> None:
        """They are the processes below `keepers` that hold one of `ends`, which name open files."""
        found: dict[int, Meter] = {}
        for keeper in keepers if ends else ():
            family = list(census.children(keeper))
            for pid in family:
                if inspector.open_files(pid).isdisjoint(ends):
                    family += census.children(pid)
                else:
                    found[pid] = self.meters.get(pid) or Meter(pid, is_keeper=False)
        self.meters = found

    def stirred(self) -> bool:
        return any(meter.stirred() for meter in self.meters.values())

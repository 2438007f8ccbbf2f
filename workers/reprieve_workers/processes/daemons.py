"""Finds the processes that work for a call from outside its tree, as a build daemon does."""

from collections.abc import Collection, Iterable

from reprieve_policies.activity.evidence import Signs
from reprieve_workers.processes.family import Census
from reprieve_workers.processes.inspector import Inspector
from reprieve_workers.processes.meter import Meter


def read_signs(meter: Meter, census: Census, inspector: Inspector) -> Signs:
    meter.read(census)
    (io, stored), pids = meter.io(), frozenset(meter.depths)
    return Signs(pids, meter.cpu, io, stored, inspector.traffic(pids), meter.pages)


class Daemons:
    """Those of one call. Each is followed with all that it has started."""

    def __init__(self) -> None:
        self.meters: dict[int, Meter] = {}
        self._latest: dict[int, Signs] = {}
        self.used = Signs()
        """What they have used while the call waited on them."""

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

    def read(self, census: Census, inspector: Inspector) -> None:
        before = self._latest
        self._latest = {pid: read_signs(meter, census, inspector) for pid, meter in self.meters.items()}
        for pid in self._latest.keys() & before.keys():
            self.used = self.used.plus(self._latest[pid], since=before[pid])

    def stirred(self) -> bool:
        return any(meter.stirred() for meter in self.meters.values())

"""Which runs a report is about."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from reprieve_policies.analysis.history import Journal, Run
from reprieve_scheduler.errors import NotFound, did_you_mean
from reprieve_scheduler.ids import run_of


def local_time(moment: float) -> str:
    """As `--since` reads it, with its offset or without."""
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A diagnosis rests on a whole run and its descendants, so a selection never takes part of one."""

    tenant: str | None = None
    agent: str | None = None
    run: str | None = None
    since: float = 0
    until: float = math.inf
    is_window: bool = False
    complete_from: float = 0
    """The record has lost what came before."""

    def narrow(self, whole: Journal) -> Journal:
        """Raises NotFound if `run` is not on record, or does not fit the rest of the selection."""
        if not (self.tenant or self.agent or self.run or self.is_window):
            return whole
        if self.run:
            self._check_run(whole)
        runs: dict[str, Run] = {}
        for run in filter(self._includes, self._visible(whole)):
            if run.id not in runs:
                runs.update((member.id, member) for member in run.family())
        return Journal(
            runs=runs,
            calls=[call for call in whole.calls if run_of(call.id) in runs],
            steps=[step for step in whole.steps if step.run in runs],
            fates=[fate for fate in whole.fates if fate.run in runs],
            events=[event for event in whole.events if event.run in runs],
        )

    def why_empty(self, whole: Journal) -> str:
        """With the next thing to try. It names nothing of another tenant's."""
        visible = list(self._visible(whole))
        whose = " in ".join(filter(None, [self.agent, self.tenant and f"tenant {self.tenant}"]))
        none = f"No run{f' of {whose}' * bool(whose)} is on record"
        if not visible and self.tenant:
            return f"{none}. Check the tenant's name, or run one of its agents, then report again."
        if not visible:
            return f"{none}. Run an agent, or try `reprieve call shell command=ls`, then report again."
        if others := replace(self, since=0, until=math.inf).narrow(whole).runs.values():
            first, last = min(run.started for run in others), max(map(_last_seen, others))
            return (
                f"{none} in this window. Widen --since or --until: "
                f"there are runs from {local_time(first)} to {local_time(last)}."
            )
        hint = did_you_mean(self.agent or "", {run.agent for run in visible if run.agent})
        return f"{none}{hint}. Leave out --agent to see every agent."

    def notes(self, shown: Journal) -> Iterator[str]:
        """Where the counts are not those of the window."""
        runs = shown.runs.values()
        if self.is_window and any(run.started < self.since or _last_seen(run) > self.until for run in runs):
            yield "Each run that was active in the window is counted whole, with its calls outside it."
        starts = [run.started for run in runs] + [self.since] * (not self.run)
        if self.complete_from > min(starts):
            yield (
                f"The record is full, so counts before {local_time(self.complete_from)} are incomplete. "
                "Raise the history setting to keep more."
            )

    def _visible(self, whole: Journal) -> Iterator[Run]:
        return (run for run in whole.runs.values() if self.tenant in (None, run.tenant))

    def _includes(self, run: Run) -> bool:
        is_named = self.run in (None, run.id) and self.agent in (None, run.agent)
        return is_named and run.started <= self.until and _last_seen(run) >= self.since

    def _check_run(self, whole: Journal) -> None:
        run = next((run for run in self._visible(whole) if run.id == self.run), None)
        if not run:
            whose = f" of tenant {self.tenant}" if self.tenant else ""
            raise NotFound(f"no run {self.run}{whose} is on record: `reprieve run list` shows the open ones")
        if self.agent not in (None, run.agent):
            owner = f"belongs to {run.agent}" if run.agent else "names no agent"
            raise NotFound(f"run {run.id} {owner}, not {self.agent}: leave out --agent")
        if not self._includes(run):
            raise NotFound(
                f"run {run.id} lasted from {local_time(run.started)} to {local_time(_last_seen(run))}, "
                "outside the window: leave out --since and --until"
            )


def _last_seen(run: Run) -> float:
    return max(run.stopped, run.closed or 0, *(call.ended for call in run.calls[-1:]))

"""Sums a journal up. The result is the report's JSON, and all that the terminal shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

from reprieve.report.advice import suggestions
from reprieve.report.selection import Selection
from reprieve_policies.analysis.diagnosis import REMEDIES, Diagnosis, diagnose
from reprieve_policies.analysis.history import Call, Event, Fate, Journal, Run
from reprieve_policies.analysis.stops import awaited, cure_for_cut, cure_for_hang
from reprieve_policies.analysis.suggestions import healthy_durations
from reprieve_policies.limits.baseline import percentile
from reprieve_scheduler.dispatch.catalog import Catalog

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Findings = dict[str, Any]

_DOMINANT_SHARE, _FEWEST_FIRINGS = 0.9, 5
_FATES = ("collected", "rerun", "abandoned", "cancelled")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def sum_up(shown: Journal, whole: Journal, catalog: Catalog, selection: Selection) -> Findings:
    """`shown` is the part of the `whole` record that `selection` takes."""
    calls = shown.calls
    runs = sorted(shown.runs.values(), key=lambda run: -run.started)
    diagnoses = {run.id: found for run in runs if (found := diagnose(run))}
    by_agent = grouped(runs, lambda run: run.agent)
    calls_by_agent = Counter(call.agent for call in calls)
    clocks, jobs = _clocks(shown.events), _jobs(shown.fates)
    return {
        "tenant": selection.tenant,
        "agent": selection.agent,
        "run": selection.run,
        "since": timestamp(selection.since) if selection.since else None,
        "until": timestamp(selection.until),
        "runs": len(runs),
        "calls": len(calls),
        "statuses": dict(Counter(call.status for call in calls).most_common()),
        "agents": [
            {
                "agent": agent,
                "runs": len(own),
                "calls": calls_by_agent[agent],
                "diagnoses": dict(Counter(diagnoses[run.id].kind for run in own if run.id in diagnoses)),
            }
            for agent, own in sorted(by_agent.items(), key=lambda item: -len(item[1]))
        ],
        "clocks": clocks,
        "diagnoses": [_diagnosed(run, diagnoses[run.id]) for run in runs if run.id in diagnoses],
        "hangs": _hangs([call for call in calls if call.hung]),
        "cut_short": _stops([call for call in calls if call.cut_short], _cut),
        "jobs": jobs,
        "latency": _latency(calls),
        "warnings": [
            *([] if runs else [selection.why_empty(whole)]),
            *_warnings(clocks, jobs),
            *selection.notes(shown),
        ],
        "suggestions": suggestions(shown, whole, diagnoses, catalog),
    }


def _clocks(events: list[Event]) -> list[dict[str, Any]]:
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    effects = {"expiry": "stopped", "promotion": "promoted", "refusal": "refused"}
    for event in events:
        if not event.clock:
            continue
        # A run's or step's clock fires once, in an event of its own, however many calls it then affects.
        if event.kind == "expiry" and not (event.call and event.clock.startswith(("run_", "step_"))):
            rows[event.clock]["fired"] += 1
        if event.call:
            rows[event.clock][effects[event.kind]] += 1
    return [
        {"clock": clock, **{name: counts[name] for name in ("fired", *effects.values())}}
        for clock, counts in sorted(rows.items(), key=lambda row: (-row[1]["fired"], -row[1].total(), row[0]))
    ]


def _diagnosed(run: Run, diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "run": run.id,
        "agent": run.agent,
        "started": timestamp(run.started),
        "clock": run.clock,
        "landed": run.landed is not None,
        "diagnosis": diagnosis.kind,
        "evidence": diagnosis.evidence,
        "remedy": REMEDIES[diagnosis.kind],
    }


def _totals(alike: list[Call]) -> dict[str, Any]:
    total = round(sum(call.ran or 0 for call in alike), 3)
    return {"tool": alike[0].tool, "key": alike[0].key, "calls": len(alike), "total_s": total}


def _stops(calls: list[Call], describe: Callable[[Call], dict[str, Any]]) -> list[dict[str, Any]]:
    """A row for each group of calls that are described alike, the costliest first."""
    groups = grouped(calls, lambda call: (call.tool, call.key, *describe(call).values()))
    rows = [_totals(group) | describe(group[0]) for group in groups.values()]
    return sorted(rows, key=lambda row: -row["total_s"])


def _hangs(calls: list[Call]) -> list[dict[str, Any]]:
    """A row for each kind of wait of each command. The command that hung most often comes first."""
    times = Counter(call.label for call in calls)
    groups = grouped(calls, lambda call: (call.label, cure_for_hang(call))).values()
    ranked = sorted(groups, key=lambda group: (-times[group[0].label], group[0].label, -len(group)))
    return [_totals(group) | _hang(group) for group in ranked]


def _hang(alike: list[Call]) -> dict[str, Any]:
    """Told by the commonest wait, since each call may have had its own pipe or peer."""
    waits = Counter(map(awaited, alike))
    [(thing, _)] = waits.most_common(1)
    call = next(call for call in alike if awaited(call) == thing)
    return {
        "kind": call.stop and call.stop.kind,
        "process": call.stop and call.stop.process,
        "waiting_on": f"{thing}, or {len(waits) - 1:,} more like it" if len(waits) > 1 else thing,
        "remedy": cure_for_hang(call),
    }


def _cut(call: Call) -> dict[str, Any]:
    return {"limit": call.stop and call.stop.limit, "remedy": cure_for_cut(call)}


def _jobs(fates: list[Fate]) -> dict[str, Any]:
    def tally(group: list[Fate]) -> dict[str, int]:
        counts = Counter(job.fate for job in group)
        return {fate: counts[fate] for fate in _FATES}

    by_tool = sorted(grouped(fates, lambda job: job.tool).items(), key=lambda item: -len(item[1]))
    return {**tally(fates), "tools": [{"tool": tool, **tally(group)} for tool, group in by_tool]}


def _latency(calls: list[Call]) -> list[dict[str, Any]]:
    """Those that took the most time come first. The limits are those of the latest foreground call."""
    rows = []
    started = (call for call in calls if call.started and call.promoted_by != "request")
    for group in grouped(started, lambda call: (call.tool, call.key)).values():
        durations = healthy_durations(group)
        fractions = {"median_s": 0.5, "p95_s": 0.95, "max_s": 1}
        rows.append(
            {
                **_totals(group),
                **{name: percentile(durations, at) if durations else None for name, at in fractions.items()},
                "soft_s": group[-1].soft,
                "hard_s": group[-1].hard,
                "promoted": sum(call.promoted_by is not None for call in group),
                "hangs": sum(call.hung for call in group),
            }
        )
    return sorted(rows, key=lambda row: -row["total_s"])


def _warnings(clocks: list[dict[str, Any]], jobs: dict[str, Any]) -> Iterable[str]:
    firings = sum(row["fired"] for row in clocks)
    if firings >= _FEWEST_FIRINGS and (share := clocks[0]["fired"] / firings) >= _DOMINANT_SHARE:
        yield (
            f"{clocks[0]['clock']} did {share:.0%} of the firing ({clocks[0]['fired']:,} of {firings:,}). "
            "Either it is too tight, or the other clocks are too loose to catch anything first."
        )
    if jobs["rerun"] > jobs["collected"]:
        yield (
            f"More jobs were rerun ({jobs['rerun']:,}) than collected ({jobs['collected']:,}). "
            "Check that the model is shown promotion notices and completions."
        )

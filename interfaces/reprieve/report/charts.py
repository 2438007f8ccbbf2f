"""The page's two charts. Each is rows of marks, placed by percentages so that it fits any width."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element

from reprieve.report.findings import grouped
from reprieve.report.markup import tag
from reprieve.report.sections import tool_label
from reprieve_policies.analysis.history import Call, Run, Step
from reprieve_policies.analysis.suggestions import healthy_durations
from reprieve_policies.quantities import counted, format_duration
from reprieve_scheduler.ids import run_of

_SHORTEST, _LONGEST, _BINS = 0.001, 10_000, 100
_BIN_EDGES = [_SHORTEST * (_LONGEST / _SHORTEST) ** (place / _BINS) for place in range(1, _BINS)]
_LOG_TICKS = {0.01: "10 ms", 0.1: "100 ms", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h"}
_MOST_LANES, _MOST_MARKS = 25, 1500


def _mark(kind: str, start: float, end: float | None = None, title: str = "", style: str = "") -> Element:
    """`start` and `end` are shares of the axis."""
    width = "" if end is None else f"width:{end - start:.2%};"
    return tag("i", "", kind, style=f"left:{start:.2%};{width}{style}", title=title)


def _chart(
    lanes: Iterable[tuple[str, list[Element]]], ticks: dict[float, str], legend: dict[str, str]
) -> Element:
    cells = []
    for label, marks in lanes:
        cells += [
            tag("span", label, "label", title=label),
            tag("div", [*(_mark("grid", at) for at in ticks), *marks], "lane"),
        ]
    axis = tag("div", [tag("span", text, style=f"left:{at:.2%}") for at, text in ticks.items()], "axis")
    keys = [tag("span", [tag("i", "", kind), tag("span", text)]) for kind, text in legend.items()]
    return tag("figure", [tag("div", [*cells, tag("span"), axis], "chart"), tag("figcaption", keys)])


def _log_share(seconds: float) -> float:
    return math.log(min(max(seconds, _SHORTEST), _LONGEST) / _SHORTEST, _LONGEST / _SHORTEST)


def latency_chart(rows: list[dict[str, Any]], calls: list[Call]) -> Element:
    groups = grouped(calls, lambda call: (call.tool, call.key))
    lanes = ((tool_label(row), list(_spread(row, groups[row["tool"], row["key"]]))) for row in rows)
    legend = {
        "work": "healthy calls",
        "dot": "hang",
        "p95": "p95",
        "soft": "soft limit",
        "hard": "hard limit",
    }
    return _chart(lanes, {_log_share(at): text for at, text in _LOG_TICKS.items()}, legend)


def _spread(row: dict[str, Any], calls: list[Call]) -> Iterator[Element]:
    def histogram(durations: Iterable[float]) -> Counter[int]:
        return Counter(map(partial(bisect, _BIN_EDGES), durations))

    healthy = histogram(healthy_durations(calls))
    tallest = max(healthy.values(), default=1)
    for place, count in healthy.items():
        height = f"top:auto;bottom:3px;height:{15 + 65 * count / tallest:.0f}%"
        yield _mark("work", place / _BINS, (place + 1) / _BINS, counted(count, "call"), height)
    for kind in ("p95", "hard", "soft"):
        if (seconds := row[f"{kind}_s"]) is not None:
            yield _mark(kind, _log_share(seconds), title=f"{kind}: {format_duration(seconds)}")
    for place, count in histogram(call.ran or 0 for call in calls if call.hung).items():
        yield _mark("dot", (place + 0.5) / _BINS, title=counted(count, "hang"))


def timeline(run: Run, promotions: Mapping[str, float]) -> list[Element]:
    """A lane for the steps and one for each kind of call, the run's own and then its descendants'.

    `promotions` gives the moment at which each job was promoted.
    """
    family = list(run.family())
    whose = {each.id: "" if each is run else f"child {each.agent or each.id}: " for each in family}
    every_step = sorted((step for each in family for step in each.steps), key=lambda step: step.started)
    every_call = sorted((call for each in family for call in each.calls), key=_importance)
    steps, calls = every_step[-_MOST_MARKS:], every_call[-_MOST_MARKS:]
    by_lane = grouped(reversed(calls), lambda call: whose[run_of(call.id)] + call.label)
    lanes = dict(sorted(islice(by_lane.items(), _MOST_LANES), key=lambda lane: _lane_order(run, lane[1])))
    start = min([run.started, *(call.submitted for call in calls), *(step.started for step in steps)])
    ends = [run.stopped, *(call.ended for call in calls), *(step.started + step.seconds for step in steps)]
    length = max(max(ends) - start, _SHORTEST) * 1.02

    def share(moment: float) -> float:
        return (moment - start) / length

    def marks_of(call: Call) -> Iterator[Element]:
        outcome = ", ".join(
            filter(None, [call.status, call.clock, "hung" * call.hung, "working" * call.cut_short])
        )
        title = f"{call.label}: {outcome}, after {format_duration(max(0, call.ended - call.submitted))}"
        if call.status == "refused":
            yield _mark("dot", share(call.ended), title=title)
            return
        yield _mark("queued", share(call.submitted), share(call.left_queue), title)
        if call.started:
            yield _mark(
                "work" if call.status == "succeeded" else "bad", share(call.started), share(call.ended), title
            )
        if at := promotions.get(call.id):
            yield _mark("soft", share(at), title=f"promoted after {format_duration(at - call.submitted)}")

    def mark_of(step: Step) -> Element:
        title = f"step {step.number}: {counted(step.calls, 'call')} in {format_duration(step.seconds)}"
        kind = "step overran" if step.clock else "step"
        return _mark(kind, share(step.started), share(step.started + step.seconds), title)

    step_lanes = islice(grouped(steps, lambda step: f"{whose[step.run]}steps").items(), _MOST_LANES)
    rows = [(label, list(map(mark_of, own))) for label, own in step_lanes]
    steps_drawn = sum(len(marks) for _, marks in rows)
    rows += [
        (label, [mark for call in reversed(own) for mark in marks_of(call)]) for label, own in lanes.items()
    ]
    legend = {"step": "step", "step overran": "step over its limit", "queued": "queued", "work": "succeeded"}
    legend |= {"bad": "did not succeed", "dot": "refused", "soft": "promoted"}
    if run.clock:
        legend["hard"] = run.clock
        for _, marks in rows:
            marks.append(_mark("hard", share(run.stopped), title=run.clock))
    chart = _chart(rows, _even_ticks(length), legend)
    drawn = sum(map(len, lanes.values()))
    cut = drawn < len(every_call) or steps_drawn < len(every_step)
    note = (
        f"Only {drawn:,} of {counted(len(every_call), 'call')} and {steps_drawn:,} of "
        f"{counted(len(every_step), 'step')} are drawn: calls that hung or were cut short, and the latest."
    )
    return [chart, tag("p", note, "note")] if cut else [chart]


def _importance(call: Call) -> tuple[bool, float]:
    return call.hung or call.cut_short, call.ended


def _lane_order(run: Run, calls: list[Call]) -> tuple[bool, float]:
    return run_of(calls[0].id) != run.id, min(call.submitted for call in calls)


def _even_ticks(length: float) -> dict[float, str]:
    unit = 1 if length < 600 else 60 if length < 7200 else 3600
    power = unit * 10.0 ** math.floor(math.log10(length / unit / 6))
    gap = next(power * times for times in (1, 2, 5, 10) if length / (power * times) <= 6)
    return {
        n * gap / length: format_duration(n * gap) if n else "0" for n in range(int(0.96 * length / gap) + 1)
    }

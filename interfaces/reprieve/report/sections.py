"""The findings in words and tables, as the terminal and the page both show them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from reprieve.report.findings import Findings, grouped
from reprieve.report.selection import local_time
from reprieve_policies.quantities import counted, format_duration

MOST_ROWS = 15
_MOST_RUNS = 5
_ALL_CLEAR = "No run ran out of budget, hung or thrashed. Calls that are still running are not counted."


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = field(default_factory=list)
    left_out: int = 0
    code: str = ""


def agent_name(agent: str | None) -> str:
    return agent or "(unnamed)"


def tool_label(row: dict[str, Any]) -> str:
    return f"{row['tool']} {row['key']}" if row["key"] else row["tool"]


def headline(findings: Findings) -> str:
    def when(name: str) -> str:
        return local_time(datetime.fromisoformat(findings[name]).timestamp())

    scope = [f"{name} {findings[name]}" for name in ("tenant", "agent", "run") if findings[name]]
    whose = f" of {', '.join(scope)}" if scope else ""
    if findings["run"] and findings["runs"] > 1:
        whose += " and its descendants"
    since = f"from {when('since')} " if findings["since"] else "up "
    statuses = ", ".join(f"{count:,} {status}" for status, count in findings["statuses"].items())
    return (
        f"{counted(findings['runs'], 'run')} and {counted(findings['calls'], 'call')}{whose}, "
        f"{since}to {when('until')}{': ' if statuses else ''}{statuses.replace('_', ' ')}."
    )


def _table(title: str, headers: str, rows: list[list[Any]], text: str = "", most: int = MOST_ROWS) -> Section:
    def cell(value: object) -> str:
        return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    shown = [[cell(value) for value in row] for row in rows[:most]]
    return Section(title, text, headers.split(), shown, len(rows) - len(shown))


def diagnosis_sections(findings: Findings) -> Iterator[Section]:
    if findings["runs"] and not findings["diagnoses"]:
        troubled = findings["hangs"] or "timed_out" in findings["statuses"]
        text = "No run has a diagnosis, but some calls hung or timed out." if troubled else _ALL_CLEAR
        yield Section("Diagnoses", text)
    groups = grouped(findings["diagnoses"], lambda run: run["diagnosis"])
    for kind, runs in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
        rows = [[run["run"], agent_name(run["agent"]), run["clock"], run["evidence"]] for run in runs]
        title = f"{kind.capitalize()}: {counted(len(runs), 'run')}"
        yield _table(title, "Run Agent Clock Evidence", rows, runs[0]["remedy"], _MOST_RUNS)


def stop_sections(findings: Findings) -> Iterator[Section]:
    def facts(row: dict[str, Any]) -> list[Any]:
        return [tool_label(row), row["calls"], format_duration(row["total_s"])]

    def cause(row: dict[str, Any]) -> str:
        if not row["waiting_on"]:
            return str(row["remedy"])
        return f"{row['process'] or 'It'} was waiting on {row['waiting_on']}. {row['remedy']}"

    if hangs := [[*facts(row), cause(row)] for row in findings["hangs"]]:
        yield _table(
            "What hangs were waiting on", "Tool Hangs Time Cause", hangs, "The most frequent come first."
        )
    if cut := [[*facts(row), row["remedy"]] for row in findings["cut_short"]]:
        yield _table("Calls that a limit stopped while they worked", "Tool Calls Time Remedy", cut)


def count_sections(findings: Findings) -> Iterator[Section]:
    if clocks := [list(row.values()) for row in findings["clocks"]]:
        text = "How often each fired, and the calls that it stopped, promoted or refused."
        yield _table("Expiries by clock", "Clock Fired Stopped Promoted Refused", clocks, text)
    if jobs := [list(row.values()) for row in findings["jobs"]["tools"]]:
        yield _table("What became of jobs", "Tool Collected Rerun Abandoned Cancelled", jobs)
    agents = [
        [
            *(agent_name(row["agent"]), row["runs"], row["calls"]),
            ", ".join(f"{kind}: {count:,}" for kind, count in row["diagnoses"].items()) or None,
        ]
        for row in findings["agents"]
    ]
    if len(agents) > 1:
        yield _table("Agents", "Agent Runs Calls Diagnoses", agents)


def latency_sections(findings: Findings) -> Iterator[Section]:
    times = ("median_s", "p95_s", "max_s", "soft_s", "hard_s")
    rows = [
        [
            *(tool_label(row), row["calls"]),
            *(None if row[name] is None else format_duration(row[name]) for name in times),
            *(row["promoted"], row["hangs"]),
        ]
        for row in findings["latency"]
    ]
    if rows:
        text = "Durations are those of healthy calls. Limits are those of the latest call."
        yield _table(
            "Latency against limits", "Tool Calls Median p95 Max Soft Hard Promoted Hangs", rows, text
        )


def suggestion_sections(findings: Findings) -> Iterator[Section]:
    spared = "Nothing that succeeded on record would have been stopped."
    if toml := findings["suggestions"]["toml"]:
        text = f"Merge these into the workers' reprieve.toml, then restart the workers. {spared}"
        yield Section("Suggested limits", text, code=toml)

    def line(row: dict[str, Any]) -> str:
        # Quoted, so that no name can end the comment.
        agent = json.dumps(agent_name(row["agent"]), ensure_ascii=False)
        changes = "; ".join(f"{limit}: {change}" for limit, change in row["changes"].items())
        return f"# For {agent}. {changes}\n{row['python']}\n"

    if budgets := findings["suggestions"]["budgets"]:
        text = f"Each agent's latest budget, changed, for start_run(budget=) or child(budget=). {spared}"
        yield Section("Suggested budgets", text, code="".join(map(line, budgets)))

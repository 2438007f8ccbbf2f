"""Saying which limit to change."""

import gc
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from reprieve.cli.conventions import AsJson
from reprieve.cli.display import console, plain, print_json, print_table
from reprieve.cli.ledger_access import with_connection
from reprieve.report import sections
from reprieve.report.findings import Findings, sum_up
from reprieve.report.page import render_page
from reprieve.report.selection import Selection
from reprieve_policies.analysis.history import Journal, Run
from reprieve_policies.quantities import parse_duration
from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.journal import complete_from, read_journal, redis_now

app = typer.Typer()

_WHEN = "a time ago, such as 2h, or a date and time, such as 2026-03-01T09:00"


@app.command()
def report(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's runs.")] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this tenant's runs. Default: the setting.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"The window's start: {_WHEN}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="The window's end. Default: now.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one page, with charts.")] = None,
    as_json: AsJson = False,
) -> None:
    """Diagnose runs that hit their limits, and suggest settings.

    A run is reported whole, with its descendants, if it was active in the window.
    """
    given = {"agent": agent, "tenant": tenant, "run": run, "since": since, "until": until}
    for flag, value in given.items():
        if value is not None and not value.strip():  # As from a variable that was never set.
            raise UsageError(f"--{flag} is empty: give it a value, or leave it out")
    named = Selection(tenant=tenant and tenant.strip(), agent=agent, run=run and run.strip())
    # Nothing read here becomes garbage, and looking for some would take a third of the time.
    gc.disable()
    whole, catalog, selection = with_connection(lambda connection: _read(connection, named, since, until))
    shown = selection.narrow(whole)
    findings = sum_up(shown, whole, catalog, selection)
    if html:
        page = render_page(findings, shown, _runs_to_draw(shown, findings, selection.run))
        try:
            html.write_text(page, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"--html: {html} cannot be written: {error.strerror}") from None
    if as_json:
        print_json(findings)
    elif html:
        print(f"Wrote {html}")
    if not as_json and not findings["runs"]:
        _say(" ".join(findings["warnings"]))
    elif not as_json and not html:
        _print(findings)


async def _read(
    connection: Connection, named: Selection, since: str | None, until: str | None
) -> tuple[Journal, Catalog, Selection]:
    ledger, catalog = connection.ledger, await connection.dispatcher.catalog()
    now = await redis_now(ledger)
    start, end = (
        _moment("--since", since, now) if since else 0,
        _moment("--until", until, now) if until else now,
    )
    if start >= end:
        raise UsageError("--since must be earlier than --until, which is now by default")
    selection = replace(
        named,
        tenant=named.tenant or connection.settings.tenant,
        since=start,
        until=end,
        is_window=bool(since or until),
        complete_from=await complete_from(ledger, catalog.rules.history),
    )
    return await read_journal(ledger, now), catalog, selection


def _moment(flag: str, text: str, now: float) -> float:
    try:
        moment = datetime.fromisoformat(text).timestamp() if "-" in text else now - parse_duration(text)
    except (ValueError, OverflowError):
        raise UsageError(f"{flag}: {text!r} is not {_WHEN}") from None
    return min(max(moment, 0), now)


def _runs_to_draw(shown: Journal, findings: Findings, chosen: str | None) -> list[Run]:
    """By default the latest run with each diagnosis, or else the latest that made a call."""
    latest = {row["diagnosis"]: row["run"] for row in reversed(findings["diagnoses"])}
    if ids := [chosen] if chosen else [latest[kind] for kind in sorted(latest)]:
        return [shown.runs[id] for id in ids]
    active = [run for run in shown.runs.values() if run.calls]
    return sorted(active, key=lambda run: run.started)[-1:]


def _say(text: str, style: str = "") -> None:
    console().print(plain(text), style=style)


def _print(findings: Findings) -> None:
    _say(sections.headline(findings))
    for warning in findings["warnings"]:
        _say(f"Warning: {warning}", "yellow")
    for section in (
        *sections.diagnosis_sections(findings),
        *sections.stop_sections(findings),
        *sections.count_sections(findings),
        *sections.latency_sections(findings),
        *sections.suggestion_sections(findings),
    ):
        print()
        _say(section.title, "bold underline")
        if section.text:
            _say(section.text)
        if section.rows:
            print_table([header.upper() for header in section.headers], section.rows)
        if section.left_out:
            print(f"And {section.left_out:,} more, which --json lists.")
        for line in section.code.split("\n")[:-1]:
            print(plain(line))  # Never wrapped, so that it can be pasted.

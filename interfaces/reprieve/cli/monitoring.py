"""Seeing whose calls are running, and what has run."""

import asyncio
import json
import re
from dataclasses import asdict
from typing import Annotated

import typer

from reprieve.cli.conventions import AsJson, with_connection
from reprieve.cli.display import duration, print_columns, print_json
from reprieve_scheduler.dispatch.audit import read_audit
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.listing import unfinished_calls
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.masking import Masker
from reprieve_scheduler.settings.credentials import credentials

app = typer.Typer()

_FOLLOW_EVERY = 0.2
_CALL_WIDTH = 60


@app.command()
def ps(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's. Default: the setting.")] = None,
    category: Annotated[str | None, typer.Option(help="Only this category's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List every queued and running call, oldest first. `reprieve cancel ID` stops one."""
    found = with_connection(lambda each: unfinished_calls(each.ledger, tenant or each.settings.tenant))
    found = [call for call in found if agent in (None, call.agent) and category in (None, call.category)]
    if as_json:
        print_json([asdict(call) for call in found])
    elif not found:
        print("No unfinished calls.")
    else:
        print_columns(
            ["ID", "AGENT", "TENANT", "STATUS", "AGE", "WORKER", "CALL", "DOING"],
            (
                [
                    call.id,
                    call.agent,
                    call.tenant,
                    f"{call.status} job" if call.promoted else call.status,
                    duration(call.age_s),
                    call.worker,
                    _cut(f"{call.tool} {call.label}"),
                    call.doing,
                ]
                for call in found
            ),
        )


def _cut(call: str) -> str:
    return call if len(call) <= _CALL_WIDTH else f"{call[: _CALL_WIDTH - 1]}…"


@app.command()
def audit(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing, until Ctrl-C.")] = False,
    after: Annotated[str, typer.Option(help="Start after the entry that has this cursor.")] = "0-0",
    _json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print a line of JSON for each call that has ended, oldest first. It needs `audit = true`."""
    if not re.fullmatch(r"[0-9]{1,18}-[0-9]{1,18}", after):
        raise UsageError("--after takes the `cursor` of an entry, such as 1700000000000-0")
    with_connection(lambda connection: _print_audit(connection, after, follow))


async def _print_audit(connection: Connection, cursor: str, follow: bool) -> None:
    rules = (await connection.dispatcher.catalog()).rules
    if not rules.audit:
        typer.echo("No entries are being added: set `audit = true` for the workers.", err=True)
    masker = Masker(credentials(connection.settings, rules))
    while (entries := await read_audit(connection.ledger, cursor)) or follow:
        for entry in entries:
            cursor = entry["cursor"]
            if connection.settings.tenant in (None, entry["tenant"]):
                print(json.dumps(masker.data(entry)), flush=True)
        if not entries:
            await asyncio.sleep(_FOLLOW_EVERY)

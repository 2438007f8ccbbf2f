"""Seeing whose calls are running, and what has run."""

import asyncio
import json
import re
from typing import Annotated

import typer

from reprieve.cli.conventions import AsJson
from reprieve.cli.display import duration, print_columns, print_listing
from reprieve.cli.ledger_access import with_connection
from reprieve.client.async_client import AsyncClient
from reprieve_scheduler.dispatch.audit import read_audit
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.listing import UnfinishedCall
from reprieve_scheduler.encoding import present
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
    found = asyncio.run(_unfinished(tenant))
    found = [call for call in found if agent in (None, call.agent) and category in (None, call.category)]
    headers = "ID AGENT TENANT STATUS AGE WORKER CALL DOING"
    print_listing(found, as_json, "No unfinished calls.", headers, _row, print_columns)


async def _unfinished(tenant: str | None) -> list[UnfinishedCall]:
    async with AsyncClient(**present(tenant=tenant)) as client:
        return await client.backend.unfinished()


def _row(call: UnfinishedCall) -> list[object]:
    status, what = f"{call.status} job" if call.promoted else call.status, f"{call.tool} {call.label}"
    what = what if len(what) <= _CALL_WIDTH else f"{what[: _CALL_WIDTH - 1]}…"
    return [call.id, call.agent, call.tenant, status, duration(call.age_s), call.worker, what, call.doing]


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

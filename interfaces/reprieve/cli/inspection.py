"""Looking at tools, limits and workers."""

import asyncio
import json
import socket
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group
from rich.live import Live

from reprieve.cli.conventions import AsJson, Exit
from reprieve.cli.display import console, duration, plain, print_json, print_listing, print_table, table
from reprieve.cli.ledger_access import with_connection
from reprieve.client.blocking import Client
from reprieve_policies.limits.plan import plan_limits
from reprieve_policies.limits.program_calls import is_for_programs
from reprieve_policies.limits.rules import Overrides
from reprieve_policies.quantities import format_duration
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.fleet import Fleet, read_fleet
from reprieve_scheduler.dispatch.latency import History
from reprieve_scheduler.dispatch.toolspec import ToolInfo
from reprieve_scheduler.dispatch.webhook_status import WebhookStatus
from reprieve_scheduler.errors import NotFound, Unreachable, did_you_mean
from reprieve_scheduler.redis.info import read_info, troubles
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.signs_of_life import workers_alive_here

app = typer.Typer()

_NO_WORKER_YET = "No worker has published its tools to this Redis: start one with `reprieve worker`."


@app.command()
def tools(as_json: AsJson = False) -> None:
    """List the tools that workers offer. An argument in [brackets] is optional."""
    with Client() as client:
        found = client.tools()
    tenant = Settings().tenant
    if_none = f"No worker offers a tool to tenant {tenant}." if tenant else _NO_WORKER_YET
    print_listing(found, as_json, if_none, "TOOL CATEGORY ARGUMENTS", _tool_row)


def _tool_row(tool: ToolInfo) -> list[str]:
    required, names = tool.parameters.get("required", ()), tool.parameters.get("properties", ())
    usage = " ".join(name if name in required else f"[{name}]" for name in names)
    return [tool.name, tool.category, f"unavailable: {tool.unavailable}" if tool.unavailable else usage]


@app.command()
def limits(tool: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """Show the limits that a call from this folder would get now, and why."""
    rows = with_connection(lambda connection: _limits(connection, tool))
    print_listing(rows, as_json, _NO_WORKER_YET, "TOOL KEY SAMPLES SOFT HARD WHY", _limits_row)


def _limits_row(row: dict[str, Any]) -> list[object]:
    soft, hard = duration(row["soft"]), duration(row["hard"]) or "run"
    return [row["tool"], row["key"] or "", row["samples"], soft, hard, row["reason"]]


async def _limits(connection: Connection, only: str | None) -> list[dict[str, Any]]:
    catalog = await connection.dispatcher.catalog()
    tenant = connection.settings.tenant
    histories = {
        (name, ""): History(name, "", 0, None)
        for name in catalog.tools
        if catalog.has_tool(tenant, name) and not is_for_programs(name)
    }
    for history in await connection.dispatcher.latency.histories(
        connection.ledger, catalog.policy_for, ids.workspace_hash(str(Path.cwd())), tenant
    ):
        histories[history.tool, history.key] = history
    if only and (only, "") not in histories:
        raise NotFound(f"there is no tool {only!r}{did_you_mean(only, catalog.tools, 0.4)}")
    rows = []
    for (name, key), history in sorted(histories.items()):
        if only in (None, name):
            category, policy = catalog.category_of(name), catalog.policy_for(name)
            # A keyed tool's own row stands for a new key, which under `activity` borrows nothing.
            is_new_key = not key and name in catalog.tools and catalog.tools[name].key_argument
            plan = plan_limits(
                policy,
                catalog.rules.categories[category],
                None if is_new_key and policy == "activity" else history.baseline,
                tool=catalog.rule_for(name),
                call=Overrides(),
                key=key,
            )
            facts = {"tool": name, "key": key or None, "category": category, "samples": history.samples}
            rows.append(
                facts | {"soft": plan.soft, "hard": plan.hard, "usual_s": plan.usual, "reason": plan.reason}
            )
    return rows


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", help="Refresh each second, until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show each category's workers and queue. With --watch and --json, one object a line."""
    if watch:
        with_connection(_stream_json if as_json else _watch)
    elif as_json:
        print_json(_as_data(with_connection(_fleet)))
    else:
        fleet = with_connection(_fleet)
        print_table(*_category_table(fleet))
        for line in _footer(fleet):
            print(line)


@app.command()
def health(as_json: AsJson = False) -> None:
    """Exit 0 if a worker on this host is alive, even with Redis away, else 1. For a container's probe."""
    here = f"@{socket.gethostname()}"
    live = workers_alive_here(Settings()) or [
        each.name
        for each in with_connection(_fleet).workers
        if each.name.endswith(here) and each.state != "unresponsive"
    ]
    print_json({"workers": live}) if as_json else print("\n".join(live) or "No worker on this host answers.")
    raise typer.Exit(Exit.SUCCEEDED if live else Exit.OTHER_FINAL)


async def _fleet(connection: Connection) -> Fleet:
    fleet = await read_fleet(connection.ledger, await connection.dispatcher.catalog(fresh=True))
    fleet.warnings.extend(
        troubles(await read_info(connection.ledger.link), connection.ledger.replicas.stated)
    )
    return fleet


def _as_data(fleet: Fleet) -> dict[str, Any]:
    return {name: value for name, value in asdict(fleet).items() if name != "counters"}


def _category_table(fleet: Fleet) -> tuple[list[str], list[list[object]]]:
    rows: list[list[object]] = [
        [
            *(each.name, each.workers, f"{each.busy}/{each.slots}", each.jobs, each.depth),
            *(duration(each.longest_wait_s) if each.depth else "", each.advice or ""),
        ]
        for each in fleet.categories
    ]
    return ["CATEGORY", "WORKERS", "SLOTS", "JOBS", "QUEUED", "OLDEST", "ADVICE"], rows


def _footer(fleet: Fleet) -> list[str]:
    workers = (
        f"{worker.name} is {worker.state}: {worker.busy}/{worker.slots} slots, "
        f"{worker.jobs} jobs ({', '.join(worker.categories)})"
        + (f", sandboxed by {worker.sandbox}" if worker.sandbox else "")
        for worker in fleet.workers
    )
    warnings = (f"Warning: {text}" for text in fleet.warnings)
    return ["", *workers, f"Open runs: {fleet.open_runs}", *map(_webhook_line, fleet.webhooks), *warnings]


def _webhook_line(webhook: WebhookStatus) -> str:
    parts = [f"{webhook.backlog:,} to deliver"]
    if webhook.backlog:
        parts[0] += f", the oldest for {format_duration(webhook.oldest_wait_s)}"
    if webhook.last_failure:
        parts.append(
            f"last failed {format_duration(webhook.last_failure_age_s or 0)} ago ({webhook.last_failure})"
        )
    if webhook.advice:
        parts.append(webhook.advice)
    return f"Webhook{f' of {webhook.tenant}' if webhook.tenant else ''}: {'; '.join(parts)}"


async def _stream_json(connection: Connection) -> None:
    while True:
        print(json.dumps(_as_data(await _fleet(connection))), flush=True)
        await asyncio.sleep(1)


async def _watch(connection: Connection) -> None:
    await _fleet(connection)
    with Live(console=console(), auto_refresh=False) as live:
        while True:
            try:
                fleet = await _fleet(connection)
                live.update(Group(table(*_category_table(fleet)), *map(plain, _footer(fleet))), refresh=True)
            except Unreachable as error:
                live.update(plain(error), refresh=True)
            await asyncio.sleep(1)

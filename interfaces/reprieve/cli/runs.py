"""Starting, listing, showing and closing runs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from reprieve.cli.conventions import AsJson, RunOption, folder_run
from reprieve.cli.display import duration, print_columns, print_json, print_listing
from reprieve.client.blocking import Client, Run
from reprieve.client.either_run import as_async_run, blocking
from reprieve_policies.limits.budget import Budget
from reprieve_policies.limits.tenants import Priority
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.results.facts import RunInfo

app = typer.Typer(name="run", help="Start, list, show and close runs.", no_args_is_help=True)

RunArgument = Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: this folder's run.")]


def _describe(run: Run) -> dict[str, Any]:
    return asdict(blocking(run, as_async_run(run).backend.info()))


@app.command()
def start(
    workspace: Annotated[Path | None, typer.Option(help="As workers see it. Default: this folder.")] = None,
    agent: Annotated[str | None, typer.Option(help="A name to group runs by in the report.")] = None,
    wall: Annotated[str | None, typer.Option(help="The wall clock, such as 5m.")] = None,
    steps: Annotated[int | None, typer.Option(help="The step cap.")] = None,
    tokens: Annotated[int | None, typer.Option(help="The token cap.")] = None,
    step: Annotated[str | None, typer.Option(help="Each step's deadline.")] = None,
    calls_per_step: Annotated[int | None, typer.Option(help="The cap on calls in a step.")] = None,
    reserve: Annotated[float, typer.Option(help="The share held back for landing.")] = 0.1,
    pin: Annotated[bool, typer.Option("--pin", help="Keep its shell calls on one worker.")] = False,
    priority: Annotated[Priority | None, typer.Option(help="low is for batches: others go first.")] = None,
    resume: Annotated[str | None, typer.Option(help="A landed run to pick up from.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Whose run it is. Default: the setting.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a run and print its id."""
    try:
        budget = Budget(
            wall=wall, steps=steps, tokens=tokens, step=step, calls_per_step=calls_per_step, reserve=reserve
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    with Client() as client:
        run = client.start_run(
            workspace, budget=budget, agent=agent, pin=pin, priority=priority, resume=resume, tenant=tenant
        )
        print_json(_describe(run)) if as_json else print(run.id)


@app.command()
def show(id: RunArgument = None, run: RunOption = None, as_json: AsJson = False) -> None:
    """Show what a run has used and has left."""
    with Client() as client:
        facts = _describe(folder_run(client, id or run))
    if as_json:
        print_json(facts)
        return
    left = facts["remaining"]
    parts = [
        duration(left["seconds"]),
        *(f"{left[unit]:,} {unit}" for unit in ("steps", "tokens") if left[unit] is not None),
    ]
    who = (facts["agent"] or "unnamed") + (f", of tenant {facts['tenant']}" if facts["tenant"] else "")
    print(f"run {facts['id']} ({who}) is {facts['state']}, in {facts['workspace']}")
    print(
        f"used: {duration(facts['elapsed_s'])}, {facts['steps']} steps, {facts['tokens']:,} tokens, "
        f"{facts['calls']} calls ({facts['unfinished']} unfinished)"
    )
    print(f"left: {', '.join(filter(None, parts)) or 'no limit'}")
    if facts["expiry"]:
        print(f"expired: {facts['expiry']['clock']}")


@app.command()
def close(id: RunArgument = None, run: RunOption = None, as_json: AsJson = False) -> None:
    """Close a run and end its jobs."""
    with Client(_role="operator") as client:
        handle = folder_run(client, id or run)
        handle.close()
        print_json(_describe(handle)) if as_json else print(f"Closed run {handle.id}.")


@app.command("list")
def list_runs(as_json: AsJson = False) -> None:
    """List the open runs, oldest first."""
    with Client() as client:
        found = client.runs()
    headers = "ID AGENT TENANT STATE AGE CALLS UNFINISHED WORKSPACE"
    print_listing(found, as_json, "No open runs.", headers, _row, print_columns)


def _row(run: RunInfo) -> list[object]:
    age = duration(run.elapsed_s)
    return [run.id, run.agent, run.tenant, run.state, age, run.calls, run.unfinished, run.workspace]

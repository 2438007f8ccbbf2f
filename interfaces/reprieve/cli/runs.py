"""Starting, listing, showing and closing runs."""

import sys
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

app = typer.Typer(
    name="run", help="Start, list, show and close runs, and save their workspaces.", no_args_is_help=True
)

RunArgument = Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: this folder's run.")]
OwningRun = Annotated[str, typer.Argument(metavar="ID", help="A run that was started with a source.")]


def _describe(run: Run) -> dict[str, Any]:
    return asdict(blocking(run, as_async_run(run).backend.info()))


@app.command()
def start(
    workspace: Annotated[Path | None, typer.Option(help="As workers see it. Default: this folder.")] = None,
    git: Annotated[
        str | None, typer.Option(help="A repository, to clone as the run's own workspace.")
    ] = None,
    ref: Annotated[str | None, typer.Option(help="With --git: a branch, tag or commit.")] = None,
    snapshot: Annotated[str | None, typer.Option(help="A snapshot, to be the run's own workspace.")] = None,
    empty: Annotated[bool, typer.Option("--empty", help="Give it an empty workspace of its own.")] = False,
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
    source = {"git": git, "ref": ref, "snapshot": snapshot, "empty": empty or None}
    given = [f"--{name}" for name, value in source.items() if value is not None]
    if given not in ([], ["--git"], ["--git", "--ref"], ["--snapshot"], ["--empty"]):
        raise UsageError("give one of --git, --snapshot and --empty, and --ref only with --git")
    with Client() as client:
        run = client.start_run(
            workspace,
            source=source if given else None,
            budget=budget,
            agent=agent,
            pin=pin,
            priority=priority,
            resume=resume,
            tenant=tenant,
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
    if owned := facts["owned"]:
        latest = f"; latest snapshot: {owned['snapshot']}" if owned["snapshot"] else ""
        print(f"own workspace: {owned['state'].replace('_', ' ')}; source: {owned['source']}{latest}")
    if facts["expiry"]:
        print(f"expired: {facts['expiry']['clock']}")


@app.command()
def close(id: RunArgument = None, run: RunOption = None, as_json: AsJson = False) -> None:
    """Close a run and end its jobs."""
    with Client(_role="operator") as client:
        handle = folder_run(client, id or run)
        handle.close()
        print_json(_describe(handle)) if as_json else print(f"Closed run {handle.id}.")


@app.command("snapshot")
def take_snapshot(id: OwningRun) -> None:
    """Save a run's own workspace and shell state, and print the snapshot's id."""
    with Client() as client:
        print(client.attach(id).snapshot())


@app.command()
def restore(id: OwningRun, snapshot: Annotated[str, typer.Argument(help="A snapshot's id.")]) -> None:
    """Replace a run's own workspace and shell state with a snapshot's."""
    with Client() as client:
        client.attach(id).restore(snapshot)


@app.command()
def diff(
    id: OwningRun, since: Annotated[str | None, typer.Option(help="A snapshot. Default: the source.")] = None
) -> None:
    """Print what has changed in a run's own workspace, as a patch for `git apply`."""
    with Client() as client:
        sys.stdout.buffer.write(client.attach(id).diff(since))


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

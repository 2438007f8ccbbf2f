"""What every command shares: exit codes, common options, and the way to a run."""

from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer

from reprieve.client.blocking import Client, Run
from reprieve_policies.quantities import parse_duration
from reprieve_scheduler import ids
from reprieve_scheduler.errors import NotFound, UsageError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunOption = Annotated[str | None, typer.Option("--run", help="A run's id. Default: this folder's run.")]
CallArgument = Annotated[str, typer.Argument(metavar="ID", help="The id of a call or job.")]


class Exit(IntEnum):
    SUCCEEDED = 0
    OTHER_FINAL = 1
    USAGE = 2
    UNREACHABLE = 3
    NOT_FINISHED = 4


def seconds(flag: str, text: str | None) -> float | None:
    try:
        return None if text is None else 0 if text == "0" else parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def folder_run(client: Client, run_id: str | None) -> Run:
    if run_id == "":  # As from a variable that was never set.
        raise UsageError("--run is empty: give a run's id, or leave it out for this folder's run")
    return client.attach(run_id) if run_id else client.start_run(agent="cli", name=f"folder:{Path.cwd()}")


def run_holding(client: Client, call: str, run_id: str | None) -> Run:
    try:
        return client.attach(run_id or ids.run_of(call))
    except NotFound:
        if run_id:
            raise
        raise NotFound(f"there is no call {call}: `reprieve jobs` lists this folder's") from None

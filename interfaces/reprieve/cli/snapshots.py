"""Uploading, downloading and deleting snapshots."""

from pathlib import Path
from typing import Annotated

import typer

from reprieve.cli.conventions import AsJson
from reprieve.cli.display import print_json
from reprieve.client.blocking import Client

app = typer.Typer(name="snapshot", help="Upload, download and delete snapshots.", no_args_is_help=True)

SnapshotArgument = Annotated[str, typer.Argument(metavar="ID", help="The id of a snapshot.")]


@app.command()
def upload(
    folder: Annotated[Path, typer.Argument(help="On this machine.")] = Path(),
    tenant: Annotated[str | None, typer.Option(help="Whose snapshot it is. Default: the setting.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a snapshot of a folder, ignored files too, and print its id."""
    with Client() as client:
        id = client.upload_folder(folder, tenant=tenant)
    print_json({"id": id}) if as_json else print(id)


@app.command()
def download(id: SnapshotArgument, folder: Annotated[Path, typer.Argument(help="New or empty.")]) -> None:
    """Unpack a snapshot into a folder."""
    with Client() as client:
        client.download_snapshot(id, folder)


@app.command()
def delete(id: SnapshotArgument) -> None:
    """Delete a snapshot. Runs that started from it go on."""
    with Client() as client:
        client.delete_snapshot(id)

"""The `reprieve` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from reprieve.cli import calls, inspection, mcp, replay, report, runs, services
from reprieve.cli.conventions import Exit, choose_redis
from reprieve_scheduler.errors import ReprieveError, Unreachable

app = typer.Typer(
    help="Run AI agents' tool calls on Celery and Redis. A slow call becomes a job instead of being killed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (services, calls, inspection, report, replay, mcp):
    app.add_typer(commands.app)
app.add_typer(runs.app, name="run")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("reprieve"))
        raise typer.Exit


@app.callback()
def _options(
    redis_url: Annotated[str | None, typer.Option(help="Outranks the redis_url setting.")] = None,
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    choose_redis(redis_url)


def main() -> None:
    try:
        app(prog_name="reprieve")
    except ReprieveError as error:
        print(f"reprieve: {error}", file=sys.stderr)
        sys.exit(Exit.UNREACHABLE if isinstance(error, Unreachable) else Exit.USAGE)

"""The `reprieve` command."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from reprieve.cli import calls
from reprieve.cli.conventions import Exit
from reprieve_scheduler.errors import ReprieveError, Unreachable
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.unread import READ_BY_CLIENTS, report_unread, unread_files

# The modules that hold commands, in the order of --help. Each has an `app`.
_MODULES = (
    "services",
    "calls",
    "programs",
    "inspection",
    "monitoring",
    "report",
    "replay",
    "mcp",
    "serve",
    "runs",
    "snapshots",
)
_ALONE = {"ps": ("monitoring",)} | dict.fromkeys(("exec", "upload", "download"), ("programs",))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("reprieve"))
        raise typer.Exit


def _options(
    context: typer.Context,
    redis_url: Annotated[str | None, typer.Option(help="Outranks redis_url, url and token.")] = None,
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    if redis_url:
        # An empty variable would leave a url in .env in force. A blank one outranks it, and is none.
        os.environ.update(REPRIEVE_REDIS_URL=redis_url, REPRIEVE_URL=" ", REPRIEVE_TOKEN=" ")
    # Those two report it themselves, once they know which workers they have.
    if context.invoked_subcommand not in ("mcp", "demo") and (files := unread_files(Path())):
        settings = Settings()
        if context.invoked_subcommand in ("up", "worker"):
            report_unread(files, settings, sandboxed=settings.sandbox.enabled)
        else:
            report_unread(files, settings, sandboxed=True, keys=READ_BY_CLIENTS)


def load(words: list[str]) -> typer.Typer:
    """An agent may run the commands of `calls` in a loop, so they do not wait for the others to load."""
    app = typer.Typer(
        help="Run AI agents' tool calls on Celery and Redis. "
        "A slow call becomes a job instead of being killed.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    quick = {each.callback.__name__ for each in calls.app.registered_commands if each.callback}
    others = next((_ALONE[word] for word in words[:1] if word in _ALONE), _MODULES)
    for name in ["calls"] if quick.intersection(words[:1]) else others:
        app.add_typer(import_module(f"reprieve.cli.{name}").app)
    return app


def main(app: typer.Typer) -> None:
    try:
        app(prog_name="reprieve")
    except ReprieveError as error:
        print(f"reprieve: {error}", file=sys.stderr)
        sys.exit(Exit.UNREACHABLE if isinstance(error, Unreachable) else Exit.USAGE)

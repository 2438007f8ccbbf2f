"""The commands that keep running. Each imports its own heavy libraries, so the rest start quickly."""

import asyncio
import fcntl
import logging
import secrets
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer
from pydantic import SecretStr

from reprieve.cli.ledger_access import settings_with_redis, with_connection
from reprieve_scheduler.encoding import present
from reprieve_scheduler.errors import SettingsError, UsageError
from reprieve_scheduler.settings import stack_directory
from reprieve_scheduler.settings.model import Settings

app = typer.Typer()

_CHECK_FILES_EVERY = 0.25

Slots = Annotated[int | None, typer.Option(help="Foreground calls that a worker runs at once. Default: 8.")]
FlowerPort = Annotated[int | None, typer.Option(help="Flower's port. Default: 5555.")]


def _with_flower(settings: Settings, **changes: object) -> Settings:
    return settings.model_copy(update={"flower": settings.flower.model_copy(update=changes)})


def _with_flower_login(settings: Settings, page: str) -> tuple[Settings, str]:
    """The settings, with a password made up if they had none, and how to log in at that page."""
    flower, shown = settings.flower, "your flower.password"
    if not flower.password:
        shown = secrets.token_urlsafe(12)
        settings = _with_flower(settings, password=SecretStr(shown))
    host = f"[{flower.address}]" if ":" in flower.address else flower.address
    path = flower.path(page).removesuffix("" if flower.url_prefix else "/")
    return settings, f"http://{host}:{flower.port}{path}  login: {flower.user} / {shown}"


def _showing_commands_on_loopback(settings: Settings) -> Settings:
    """Whoever logs in there is on the machine that runs the commands."""
    flower = settings.flower
    try:
        is_loopback = ip_address(flower.address).is_loopback
    except ValueError:
        is_loopback = flower.address == "localhost"
    is_set = "show_commands" in flower.model_fields_set
    return settings if is_set else _with_flower(settings, show_commands=is_loopback)


@app.command()
def up(
    flower: Annotated[bool, typer.Option(help="Start Flower too.")] = True,
    flower_port: FlowerPort = None,
    slots: Slots = None,
) -> None:
    """Start workers for every category, Flower, and a private Redis unless redis_url is set."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    settings = Settings(**present(slots=slots, flower=present(port=flower_port) or None))
    project = Path.cwd()
    data = stack_directory.state_folder(project)
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (data / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"a stack is already up in {project}: use it, or stop it first") from None
        asyncio.run(_stay_up(settings, project, data, flower))


async def _stay_up(settings: Settings, project: Path, data: Path, flower: bool) -> None:
    from reprieve.stack.running import running_stack, stop_on_signal

    settings, login = _with_flower_login(_showing_commands_on_loopback(settings), "/jobs")
    stop_on_signal()
    with suppress(asyncio.CancelledError):
        async with running_stack(settings, data=data, flower=flower) as stack:
            lines = [
                f"Redis    private, with its data in {data}"
                if stack.socket
                else f"Redis    {settings.address()}"
            ]
            lines += [
                f"Worker   {label}: {', '.join(categories)}" for label, categories in stack.workers.items()
            ]
            lines += [f"Flower   {login}"] if flower else []
            for name in settings.tenants:
                lines.append(f"Tenant   {name}: {', '.join(map(str, settings.roots_of(name)))}")
            if settings.sandbox.enabled:
                lines.append("Sandbox  on: each command is kept to its workspace")
            where = ", in a folder below this one" if settings.sandbox.enabled else ""
            try:
                if stack.socket:
                    stack_directory.advertise(project, stack.socket)
                print(
                    *lines,
                    f"Ready. Try{where}: reprieve call shell command='echo hello'. Ctrl-C stops it all.",
                    sep="\n",
                    flush=True,
                )
                await _fail_when_deleted(data, stack.socket)
            finally:
                stack_directory.withdraw(project)


async def _fail_when_deleted(data: Path, socket: Path | None) -> None:
    """Without its files a stack would serve on where nobody can find it, and keep nothing."""
    needed = [data, data / "lock"]
    if socket:
        needed += [socket.parent, *data.glob("*.json"), *data.glob("appendonly*")]
    while not (missing := [path for path in needed if not path.exists()]):
        await asyncio.sleep(_CHECK_FILES_EVERY)
    raise SettingsError(f"{missing[0]} was deleted, so the stack has stopped: run `reprieve up` again")


@app.command()
def demo() -> None:
    """Show the whole story on a private stack, then exit."""
    from reprieve.demo.story import run_demo

    raise typer.Exit(0 if run_demo() else 1)


@app.command()
def worker(
    category: Annotated[list[str] | None, typer.Option(help="Repeat it for several. Default: all.")] = None,
    slots: Slots = None,
) -> None:
    """Run one Celery worker. TERM or Ctrl-C drains it; a second ends its calls at once."""
    from reprieve_workers.celery.worker import run_worker

    settings = Settings(**present(slots=slots))
    if not settings.redis_url:
        stack_directory.require_stack_in(Path.cwd())
    raise typer.Exit(run_worker(settings, category or ()))


@app.command("flower")
def serve_flower(
    port: FlowerPort = None,
    address: Annotated[str | None, typer.Option(help="Where to listen. Default: 127.0.0.1.")] = None,
) -> None:
    """Run Flower, behind a login."""
    from reprieve_workers.flower.server import run_flower

    settings, login = _with_flower_login(Settings(flower=present(port=port, address=address)), "/")
    catalog = with_connection(lambda connection: connection.dispatcher.catalog())
    settings = settings.model_copy(update={"categories": catalog.rules.categories})
    run_flower(settings, on_ready=lambda: print(f"Flower   {login}", flush=True))


@app.command()
def metrics(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 9464,
    address: Annotated[str, typer.Option(help="Where to listen.")] = "127.0.0.1",
) -> None:
    """Serve Prometheus metrics for the whole installation."""
    from reprieve.cli.metrics import serve_metrics

    settings_with_redis()
    asyncio.run(serve_metrics(address, port))

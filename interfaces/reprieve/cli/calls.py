"""Making calls, and controlling jobs."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer

from reprieve.cli.conventions import AsJson, CallArgument, Exit, RunOption, folder_run, run_holding, seconds
from reprieve.cli.display import duration, print_json, print_listing
from reprieve.client.blocking import Client, Run
from reprieve.client.either_run import as_async_run, blocking
from reprieve_scheduler.dispatch.whole_output import LONGEST_READ
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.results.job_state import activity
from reprieve_scheduler.results.outcome import Outcome

app = typer.Typer()

_FOLLOW_EVERY = 0.1
Timeout = Annotated[str | None, typer.Option(help="The longest to wait, such as 30 or 5m.")]
Until = Annotated[list[str] | None, typer.Option(help="Return once the output holds this text. Repeatable.")]
Cursor = Annotated[int, typer.Option(min=0, help="Start from an earlier read's cursor.")]


def _show(outcome: Outcome, as_json: bool) -> None:
    print_json(outcome.to_dict()) if as_json else print(outcome)


def _show_and_exit(outcome: Outcome, as_json: bool, runs_as_asked: bool) -> NoReturn:
    _show(outcome, as_json)
    if not outcome.done:
        raise typer.Exit(Exit.SUCCEEDED if runs_as_asked else Exit.NOT_FINISHED)
    raise typer.Exit(Exit.SUCCEEDED if outcome.status == "succeeded" else Exit.OTHER_FINAL)


def _json_arguments(given: str) -> dict[str, Any]:
    try:
        if given == "-":
            arguments = json.load(sys.stdin.buffer)
        else:
            arguments = json.loads(Path(given[1:]).read_bytes() if given[:1] == "@" else given)
    except OSError as error:
        raise UsageError(f"--args: cannot read {given[1:]}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"--args is not valid JSON: {error}") from None
    except RecursionError:
        raise UsageError("--args is nested too deeply: flatten it") from None
    if not isinstance(arguments, dict):
        raise UsageError("""--args must be a JSON object, such as '{"path": "README.md"}'""")
    return arguments


def _typed_pairs(pairs: list[str], properties: dict[str, Any]) -> dict[str, Any]:
    """A value is text where the tool's schema takes text, and JSON elsewhere."""
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(
                f"{pair[:60]!r} is not key=value: quote a value with spaces, as in command='ls -l'"
            )
        schema = properties.get(name, {"type": "string"})
        takes_text = any("string" in choice.get("type", ()) for choice in schema.get("anyOf", [schema]))
        try:
            arguments[name] = text if takes_text else json.loads(text)
        except (ValueError, RecursionError):
            arguments[name] = text
    return arguments


@app.command()
def call(
    tool: str,
    pairs: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    args: Annotated[str, typer.Option(help="Arguments as JSON, @FILE, or - for standard input.")] = "{}",
    run: RunOption = None,
    soft: Annotated[str | None, typer.Option(help="When to stop waiting.")] = None,
    hard: Annotated[str | None, typer.Option(help='When the work must stop, or "run".')] = None,
    idle: Annotated[
        str | None, typer.Option(help="Stop it after this long without output or CPU use.")
    ] = None,
    on_soft: Annotated[Literal["promote", "kill"] | None, typer.Option(help="Default: promote.")] = None,
    background: Annotated[bool, typer.Option("--background", help="Start it as a job.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="If it becomes a job, wait for that too.")] = False,
    until: Until = None,
    call_id: Annotated[
        str | None, typer.Option(help="Repeating a call_id never runs the tool twice.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool."""
    arguments = _json_arguments(args)
    with Client() as client:
        schemas = {known.name: known.parameters for known in client.tools()}
        arguments |= _typed_pairs(pairs or [], schemas.get(tool, {}).get("properties", {}))
        handle = folder_run(client, run)
        outcome = handle.call(
            tool,
            arguments,
            soft=soft,
            hard=hard,
            idle=idle,
            on_soft=on_soft,
            background=background,
            call_id=call_id,
            until=until or None,
        )
        if wait and not outcome.done:
            print(f"Now job {outcome.id}; waiting. Ctrl-C leaves it running.", file=sys.stderr)
            outcome = handle.wait(outcome.id)
        as_asked = _printed(handle, outcome, until) if until else background
    _show_and_exit(outcome, as_json, bool(as_asked))


def _printed(run: Run, outcome: Outcome, texts: list[str], cursor: int = 0) -> bool:
    finding = as_async_run(run).backend.find_line
    return not outcome.done and blocking(run, finding(outcome.id, texts, cursor)) is not None


@app.command()
def jobs(run: RunOption = None, as_json: AsJson = False) -> None:
    """List a run's jobs."""
    with Client() as client:
        found = folder_run(client, run).jobs()
    print_listing(found, as_json, "No jobs.", "ID STATUS RAN CALL", _job_row)


def _job_row(job: Outcome) -> list[str]:
    detail = job.expiry.clock if job.expiry else f"exit {job.exit_code}" if job.exit_code else activity(job)
    status = f"{job.status}, {detail}" if detail else job.status
    return [job.id, status, duration(job.ran_s), f"{job.tool} {job.label}"]


@app.command()
def output(
    id: CallArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until it ends.")] = False,
    cursor: Cursor = 0,
    pattern: Annotated[
        str | None, typer.Option(help="Only lines that match this regular expression.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option(min=1, help="Only this many of the last lines or matches.")
    ] = None,
    run: RunOption = None,
    as_json: AsJson = False,
) -> None:
    """Print a call's output. With --follow and --json, one object a line."""
    with Client() as client:
        handle, before = run_holding(client, id, run), None
        while True:
            piece = handle.output(id, cursor, pattern=pattern, tail=tail)
            if piece == before:
                pass  # A matching line that has not ended is found again.
            elif not as_json:
                print(piece.text, end="", flush=True)
            elif piece.text or piece.done or not follow:
                print(json.dumps(asdict(piece), ensure_ascii=False), flush=True)
            is_cut = len(piece.text) >= LONGEST_READ and not (as_json or tail)
            if piece.done or not (follow or is_cut):
                return
            cursor, tail, before = piece.cursor, None, piece
            time.sleep(_FOLLOW_EVERY)


@app.command()
def wait(
    id: CallArgument,
    timeout: Timeout = None,
    until: Until = None,
    cursor: Cursor = 0,
    run: RunOption = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a job, print its outcome and acknowledge it."""
    with Client() as client:
        handle = run_holding(client, id, run)
        outcome = handle.wait(id, seconds("--timeout", timeout), until=until or None, cursor=cursor)
        as_asked = until and _printed(handle, outcome, until, cursor)
    _show_and_exit(outcome, as_json, bool(as_asked))


def _stop(how: Callable[[Run, str], Outcome], id: str, run: str | None, as_json: bool) -> None:
    with Client(_role="operator") as client:
        outcome = how(run_holding(client, id, run), id)
    _show(outcome, as_json)
    if not outcome.done:
        raise typer.Exit(Exit.NOT_FINISHED)
    if outcome.status == "lost":  # No worker saw it end.
        raise typer.Exit(Exit.OTHER_FINAL)


@app.command()
def cancel(id: CallArgument, run: RunOption = None, as_json: AsJson = False) -> None:
    """Stop a call and all its processes. Exits 0 once it has ended, or 1 if it is lost and may run on."""
    _stop(Run.cancel, id, run, as_json)


@app.command()
def interrupt(id: CallArgument, run: RunOption = None, as_json: AsJson = False) -> None:
    """Press Ctrl-C for a call. Exits 0 if it has then ended."""
    _stop(Run.interrupt, id, run, as_json)


@app.command()
def stacks(id: CallArgument, run: RunOption = None, as_json: AsJson = False) -> None:
    """Show a running call's processes, and where each Python thread and task is."""
    with Client() as client:
        text = run_holding(client, id, run).stacks(id)
    print_json({"id": id, "text": text}) if as_json else print(text)


@app.command()
def send(
    id: CallArgument,
    text: str,
    newline: Annotated[bool, typer.Option(help="End the text with a newline.")] = True,
    eof: Annotated[bool, typer.Option("--eof", help="Then close its input.")] = False,
    wait: Annotated[str | None, typer.Option(help="Print its answer, waiting at most this long.")] = None,
    run: RunOption = None,
    as_json: AsJson = False,
) -> None:
    """Write a line to a command started with interactive=true or tty=true."""
    with Client() as client:
        answer = run_holding(client, id, run).send(
            id, text, newline=newline, eof=eof, wait=seconds("--wait", wait)
        )
    if as_json:
        print_json({"id": id, "sent": True} | (asdict(answer) if answer else {}))
    elif answer:
        print(answer.text, end="")


@app.command()
def completions(
    timeout: Timeout = "0",
    ack: Annotated[
        bool, typer.Option("--ack", help="Acknowledge them, so that they are not listed again.")
    ] = False,
    run: RunOption = None,
    as_json: AsJson = False,
) -> None:
    """Print finished jobs that are not yet acknowledged."""
    with Client() as client:
        handle = folder_run(client, run)
        found = handle.completions(seconds("--timeout", timeout))
        if as_json:
            print_json([job.to_dict() for job in found])
        else:
            print("\n\n".join(map(str, found)) or "No completions.")
        sys.stdout.flush()
        for job in found if ack else ():
            handle.ack(job.id)

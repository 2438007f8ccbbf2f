"""Scoring a policy on a trace."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reprieve.cli.conventions import AsJson
from reprieve.cli.display import duration, print_json, print_table
from reprieve.cli.trace_file import read_trace
from reprieve_policies.analysis.replay import replay, replay_flat
from reprieve_scheduler.settings.model import Settings

app = typer.Typer()

_FLAT_LIMITS = (120.0, 300.0)


@app.command("replay")
def replay_trace(
    file: Annotated[Path, typer.Argument(metavar="FILE.csv", help="Columns: tool, key, duration_s.")],
    policy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="activity, quantile or mean. Default: the policy setting."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a policy on a trace of healthy calls, beside flat limits. Needs no Redis."""
    rules = (Settings(policy=policy) if policy else Settings()).rules()
    trace = read_trace(file)
    chosen, flat = replay(trace, rules, rules.policy), [replay_flat(trace, limit) for limit in _FLAT_LIMITS]
    if as_json:
        print_json(asdict(chosen) | {"flat": [asdict(score) for score in flat]})
        return
    print_table(
        ["POLICY", "CALLS", "KILLED", "PROMOTED", "WAIT ON A HANG"],
        (
            [
                score.policy,
                f"{score.calls:,}",
                f"{score.killed:,}",
                f"{score.promoted:,} ({score.promoted / score.calls:.2%})" if score is chosen else "–",
                duration(score.hang_wait_s),
            ]
            for score in (chosen, *flat)
        ),
    )

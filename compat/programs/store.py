"""Leaves one of everything in Redis, and prints the ids. Only a release runs this."""

from contextlib import suppress
from pathlib import Path

from common import answer_with, gated, sh, until, until_printed

from reprieve import Budget, Client, Expired


def fill_open_run(run):
    Path("sub").mkdir()
    with run.step():
        run.spend(tokens=120)
        calls = {
            "succeeded": sh(run, "cd sub; export KEPT=née; echo once | tee -a ../ran", call_id="first"),
            "failed": sh(run, "echo oops; exit 3"),
            "timed_out": sh(run, "echo before; sleep 600", idle=0.3),
            "refused": run.call("measure", {"wrong": 1}),
            "value": run.call("measure", {"word": "four"}),
            "long": sh(run, "seq 20000"),
        }
    for _ in range(8):
        sh(run, "true")
    calls["cancelled"] = run.cancel(until_printed(run, sh(run, gated("never"), background=True)).id)
    calls["acknowledged"] = run.wait(sh(run, "echo seen", background=True).id)
    calls["unacknowledged"] = job = until_printed(run, sh(run, gated("gate"), soft=0.3))
    Path("sub/gate").touch()
    until(lambda: run.get(job.id).done)
    for _ in range(6):
        calls["breaker"] = run.call("unreachable", {})
    return calls


def fill_landed_run(run):
    with suppress(Expired):
        while True:
            with run.step():
                calls = {"before landing": sh(run, "export LANDED=yes; echo found")}
    calls["stopped by landing"] = until_printed(run, sh(run, gated("never"), background=True))
    run.land()
    run.conclude("Half done.")
    return calls


def main():
    with Client() as client:
        budget = Budget(wall="1h", steps=10, tokens=1000)
        run = client.start_run(agent="keeper", name="kept", env={"GIVEN": "yes"}, budget=budget)
        child = run.child(agent="child", budget=Budget(tokens=100))
        child.spend(tokens=30)
        calls = fill_open_run(run) | {"child": sh(child, "echo child")}
        landed = client.start_run(agent="lander", budget=Budget(steps=2))
        calls |= fill_landed_run(landed)
        with client.start_run(agent="closer") as closed:
            calls["closed"] = sh(closed, "echo closed")
        runs = {"open": run, "child": child, "landed": landed, "closed": closed}
        return {
            "runs": {name: each.id for name, each in runs.items()},
            "calls": {name: [call.run, call.id] for name, call in calls.items()},
        }


answer_with(main)

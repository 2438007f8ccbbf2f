"""Uses each feature of the first release once."""

from pathlib import Path

from common import answer_with, gated, sh, until_printed

from reprieve import Budget, Client, Expired
from reprieve.adapters import call_tool


def calls(run):
    assert {"shell", "read_file", "measure"} <= {tool.name for tool in run.tools()}
    sh(run, "mkdir -p sub; cd sub; export COUNT=0")
    assert sh(run, 'echo "${PWD##*/} $COUNT $GIVEN"').output == "sub 0 yes\n"
    sh(run, "cd ..")
    assert sh(run, "exit 3").exit_code == 3
    assert sh(run, gated("never"), hard=0.3).expiry.clock == "tool:shell"
    assert run.call("measure", {"word": "four"}).value == {"letters": 4}
    assert run.call("measure", {"wrong": 1}).status == "refused"
    assert run.call("write_file", {"path": run.id, "content": "written\n"}).status == "succeeded"
    assert "written" in call_tool(run, "read_file", {"path": run.id}).text
    long = sh(run, "seq 20000", call_id="long")
    assert long.omitted and sh(run, "seq 20000", call_id="long").id == long.id
    assert run.output(long.id).text.split() == [str(number + 1) for number in range(20000)]


def jobs(run):
    job = until_printed(run, sh(run, gated(f"gate-{run.id}"), soft=0.3))
    assert job.promoted and job.id in [each.id for each in run.jobs()]
    Path(f"gate-{run.id}").touch()
    [done] = run.completions(timeout=30)
    assert (done.id, done.status, done.output) == (job.id, "succeeded", "before\nafter\n")
    run.ack(done.id)
    assert run.completions() == []

    asks = {"command": "echo name; read name; echo hello $name", "interactive": True}
    job = until_printed(run, run.call("shell", asks, background=True))
    run.send(job.id, "Ada")
    assert run.wait(job.id, 30).output.endswith("hello Ada\n")

    leftover = sh(run, "sleep 600 &").left_running
    assert run.cancel(leftover).status == "cancelled"


def budgets(client):
    with client.start_run(budget=Budget(wall="5m", steps=1, tokens=1000), pin=True) as run:
        with run.step():
            run.child().spend(tokens=100)
            assert run.remaining().tokens == 800
            job = until_printed(run, sh(run, gated("never"), background=True))
            assert sh(run, "true").worker == run.get(job.id).worker
        try:
            with run.step():
                raise AssertionError("the step cap did not hold")
        except Expired:
            landing = run.land()
        assert (landing.expiry.clock, [call.id for call in landing.unfinished]) == ("run_step_cap", [job.id])
        run.conclude("Half done.")
    with client.start_run(resume=run.id) as again:
        assert again.resumed.summary == "Half done."


def main():
    with Client() as client:
        with client.start_run(agent="user", env={"GIVEN": "yes"}) as run:
            calls(run)
            jobs(run)
        budgets(client)


answer_with(main)

"""Goes on with the runs that store.py left."""

from pathlib import Path

from common import answer_with, sh

from reprieve import Client


def main(stored):
    with Client() as client:
        run = client.start_run(name="kept")
        assert run.id == stored["runs"]["open"]
        assert sh(run, 'echo "${PWD##*/} $KEPT $GIVEN"').output == "sub née yes\n"
        again = sh(run, "cd sub; export KEPT=née; echo once | tee -a ../ran", call_id="first")
        assert (again.id, Path("ran").read_text()) == (stored["calls"]["succeeded"][1], "once\n")
        assert run.call("unreachable", {}).expiry.clock == "breaker:unreachable"
        steps_left = run.remaining().steps
        with run.step() as step:
            assert (step.index, run.remaining().steps, run.remaining().tokens) == (2, steps_left - 1, 750)
        waiting = [job.id for job in run.completions()]
        assert stored["calls"]["unacknowledged"][1] in waiting
        for id in waiting:
            run.ack(id)
        assert run.completions() == []

        resumed = client.start_run(resume=stored["runs"]["landed"])
        landing = resumed.resumed
        assert (landing.summary, landing.expiry.clock) == ("Half done.", "run_step_cap")
        assert [call.output for call in landing.finished] == ["found\n", "found\n"]
        assert [call.output for call in landing.unfinished] == ["before\n"]
        assert sh(resumed, "echo $LANDED").output == "yes\n"
        run.close()


answer_with(main)

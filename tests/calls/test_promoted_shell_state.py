"""Promotion does not change what a command does."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from reprieve.toolcalls.job_tools import use_job_tool
from tests.support.cluster import until
from tests.support.gates import printed, sh


def promoted(run, gate, before=":", after=":", **options):
    """A job that has run `before`, and runs `after` once the file `gate` exists."""
    command = f"{before}\necho waiting; until [ -e {gate} ]; do sleep 0.01; done\n{after}"
    job = sh(run, command, **{"soft": 0.05} | options)
    assert job.promoted
    printed(run, job, "waiting")
    return job


def ended(run, job, gate):
    gate.touch()
    return until(lambda: (now := run.get(job.id)).done and now)


def test_a_promoted_activation_takes_effect_when_its_result_is_delivered(run, tmp_path):
    create = f"{shlex.quote(sys.executable)} -m venv --without-pip .venv"
    job = promoted(run, tmp_path / "gate", create, "source .venv/bin/activate")
    ended(run, job, tmp_path / "gate")
    assert str(tmp_path) not in sh(run, "command -v python").output
    [completion] = run.completions()
    assert "Shell changes applied: $PATH, $PS1, $VIRTUAL_ENV" in str(completion)
    assert "function deactivate" in str(completion)
    run.ack(job.id)
    assert sh(run, "command -v python").output == f"{tmp_path}/.venv/bin/python\n"
    sh(run, "deactivate")
    assert run.wait(job.id).shell_changes == completion.shell_changes
    assert str(tmp_path) not in sh(run, "command -v python").output


def test_the_run_follows_a_promoted_command_into_a_directory_and_back(run, tmp_path):
    job = promoted(run, tmp_path / "gate", "mkdir sub; cd sub", "cd ..", soft=1.5)
    assert "will not change" not in str(job)
    assert sh(run, "pwd; touch ../gate").output == f"{tmp_path}/sub\n"
    assert run.wait(job.id, 30).shell_changes.applied == [f"directory {tmp_path}"]
    assert sh(run, "pwd").output == f"{tmp_path}\n"


def test_what_a_later_command_changed_is_dropped_and_named(run, tmp_path):
    changes = "cd /; export A=job B=job; C=job; f() { echo job; }; alias a='echo job'"
    job = promoted(run, tmp_path / "gate", after=changes)
    sh(run, "mkdir sub; cd sub; A=later; export C=later; f() { echo later; }; export -f f")
    sh(run, "cd ..")
    (tmp_path / "gate").touch()
    assert (
        "Shell changes applied: $B, alias a. "
        "Not applied, as a later command changed them: directory, $A, $C, function f."
    ) in str(run.wait(job.id, 30))
    assert sh(run, "pwd; echo $A $B $C; f; a").output == f"{tmp_path}\nlater job later\nlater\njob\n"


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_of_two_jobs_wins_whichever_is_acknowledged_first(run, tmp_path, order):
    jobs = [promoted(run, tmp_path / "gate", f"A={name} {name}=set") for name in ("first", "second")]
    (tmp_path / "gate").touch()
    for job in jobs[::order]:
        run.wait(job.id, 30)
    assert sh(run, "echo $A $first $second").output == "second set set\n"


def test_repeating_the_call_id_applies_the_changes(run, tmp_path):
    arguments = {"command": "until [ -e gate ]; do sleep 0.01; done; A=1"}
    ended(run, run.call("shell", arguments, soft=0.05, call_id="once"), tmp_path / "gate")
    assert run.call("shell", arguments, call_id="once").shell_changes.applied == ["$A"]
    assert sh(run, "echo $A").output == "1\n"


@pytest.mark.anyio
@pytest.mark.parametrize("tool", ["job_wait", "job_cancel"])
async def test_a_job_tool_that_delivers_the_result_applies_the_changes(shared, run, tmp_path, tool):
    job = promoted(run, tmp_path / "gate", "A=1")
    if tool == "job_wait":
        (tmp_path / "gate").touch()
    async with shared.async_client() as client, await client.attach(run.id) as same_run:
        reply = await use_job_tool(same_run, tool, {} if tool == "job_wait" else {"id": job.id}, 30)
    assert "Shell changes applied: $A." in reply.text
    assert sh(run, "echo $A").output == "1\n"


def test_a_call_that_until_made_a_job_counts_as_promoted(run, tmp_path):
    job = sh(run, "mkdir sub; cd sub; A=1; echo ready; sleep 600", until="ready")
    assert job.promoted and run.cancel(job.id).status == "cancelled"
    assert sh(run, "echo $A").output == "\n"
    run.ack(job.id)
    assert sh(run, "pwd; echo $A").output == f"{tmp_path}/sub\n1\n"


def test_a_stopped_command_keeps_what_it_had_changed_and_says_so(run):
    assert "Shell changes applied: $A." in str(sh(run, "A=1; sleep 600; B=2", hard=1.5))
    assert sh(run, "echo $A $B").output == "1\n"


def test_a_background_job_changes_nothing(run, tmp_path):
    job = sh(run, "cd /; export A=1; f() { :; }", background=True)
    assert run.wait(job.id, 30).shell_changes is None
    assert sh(run, "pwd; echo $A; type -t f").output == f"{tmp_path}\n\n"


def test_many_changes_are_named_briefly(run, tmp_path):
    job = promoted(run, tmp_path / "gate", "for n in {1..99}; do declare v$n=1; done; export Z=1")
    assert ended(run, job, tmp_path / "gate").shell_changes.applied[::8] == ["$Z", "93 more"]


NAMES = st.sampled_from("ABC")
VALUES = st.sampled_from(["1", "''", "$A.$B", '"$PWD"', "$'it\\'s \"é\"\\n$x\\\\'"])
STEPS = st.one_of(
    st.builds("{}{}={}".format, st.sampled_from(["", "export "]), NAMES, VALUES),
    st.builds("{} {}".format, st.sampled_from(["unset", "export", "export -n"]), NAMES),
    st.builds("L+=({})".format, VALUES),
    st.builds("{}() {{ C={}; }}".format, st.sampled_from("fg"), VALUES),
    st.builds("alias {}={}".format, st.sampled_from("ab"), VALUES),
    st.sampled_from(["cd sub", "cd link", "cd -", 'cd "$TOP"', '[ "$PWD" = "$TOP" ] || cd ..']),
    st.sampled_from(["f", "unset -f f", "export -f f", "unalias a", "unset L", "shopt -s nullglob"]),
)
PARTS = st.lists(STEPS, min_size=1, max_size=3).map("; ".join)
SHOW = """echo STATE; echo "$PWD ${OLDPWD-}"; declare -p A B C L 2>/dev/null; declare -f f g; declare -Fx
alias; shopt nullglob; env | grep '^[ABC]=' | sort"""


def state_in(output):
    return output.partition("STATE\n")[2]


@settings(max_examples=20, phases=[Phase.explicit, Phase.generate])
@given(st.lists(st.tuples(PARTS, PARTS, st.booleans()), min_size=2, max_size=5))
@example([("cd link; A=1", "cd ..; export A", True), ("f() { C=$A; }", "cd -", True), ("f", "cd -", False)])
def test_commands_leave_the_same_state_promoted_or_not_and_as_one_bash_would(client, commands):
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder).resolve()
        (top / "sub/sub").mkdir(parents=True)
        (top / "link").symlink_to("sub/sub")
        env = {"TOP": str(top), "OLDPWD": str(top), "LC_ALL": "C", "B": "inherited"}
        script = "".join(f"{before}\n{after}\n" for before, after, _ in commands) + SHOW
        one_bash = subprocess.run(
            ["bash"], input=script, cwd=top, env=os.environ | env, capture_output=True, text=True
        )
        for may_promote in (False, True):
            with client.start_run(top, env=env) as run:
                for number, (before, after, slow) in enumerate(commands):
                    if slow and may_promote:
                        job = promoted(run, top / f"gate{number}", before, after)
                        (top / f"gate{number}").touch()
                        assert run.wait(job.id, 30).done
                    else:
                        assert not sh(run, f"{before}\n{after}").promoted
                assert state_in(sh(run, SHOW).output) == state_in(one_bash.stdout) != ""

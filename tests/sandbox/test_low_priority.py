"""Low priority at its hardest: in the sandbox, and for a user who cannot undo it or set it at will."""

import os
import shlex
from pathlib import Path

import pytest

from tests.support.cluster import until

pytestmark = pytest.mark.skipif(not Path("/proc/self/autogroup").exists(), reason="needs autogroups")


def test_low_and_normal_calls_never_share_a_keeper_or_a_runner(site, workspace):
    hook = "#!/bin/sh\nnice > niceness\n"
    with site.client.start_run(workspace, priority="low") as low, site.client.start_run(workspace) as normal:
        normal.call("shell", {"command": "git init -q; mkdir -p .git/hooks"}, soft=60)
        site.write(workspace / ".git/hooks", {"pre-commit": hook})
        for run in (low, normal, low, normal):
            of_command = run.call("shell", {"command": "nice"}, soft=60).output
            run.call("git_commit", {"message": "only the hook matters"}, soft=60)
            levels = map(int, (of_command, (workspace / "niceness").read_text()))
            assert [level > os.nice(0) for level in levels] == [run is low] * 2


def test_the_sessions_of_low_commands_are_lowered_however_many_begin_at_once(site, workspace):
    """Without this, each would get as much of a busy core as a normal command."""
    wait = "until grep -q 'nice [1-9]' /proc/$$/autogroup; do {}; done; touch lowered-{}".format
    commands = [wait("sleep 0.2", n) for n in range(3)]
    commands.append(f"sleep 0.3; setsid -w sh -c {shlex.quote(wait(':', 3))}")
    with site.client.start_run(workspace, priority="low") as low, site.client.start_run(workspace) as normal:
        for command in commands:
            low.call("shell", {"command": command}, background=True)
        until(lambda: len(list(workspace.glob("lowered-*"))) == len(commands))
        assert normal.call("shell", {"command": "cat /proc/self/autogroup"}, soft=60).output.endswith(" 0\n")

"""The arguments that a model gets beside a tool's own: background, wait and until."""

import pytest

from reprieve.adapters import anthropic_tools, call_tool
from tests.support.gates import gated


def test_wait_is_the_calls_soft_limit(run):
    (job,) = call_tool(run, "shell", gated() | {"wait": 0.05}).outcomes
    assert (job.limits.soft, job.promoted_by) == (0.05, "soft")
    assert call_tool(run, "shell", gated() | {"wait": 0}).outcomes[0].promoted


def test_wait_does_not_move_a_limit_that_kills(run):
    (job,) = call_tool(run, "deadline", {"wait": 0.05}).outcomes
    assert (job.done, job.promoted, job.limits.hard) == (False, True, 40)


@pytest.mark.parametrize("background", [False, True])
def test_until_returns_when_the_text_is_printed(run, background):
    server = gated(before="echo READY-$((6 * 7))") | {"until": "ready-42", "background": background}
    reply = call_tool(run, "shell", server)
    assert "READY-42" in reply.text and not reply.outcomes[0].done


def test_a_tools_own_parameters_keep_their_names(run):
    reply = call_tool(run, "schedule", {"wait": "long", "until": 5})
    assert (reply.text, reply.outcomes[0].promoted) == ("long 5", False)
    schemas = {tool["name"]: tool["input_schema"]["properties"] for tool in anthropic_tools(run.tools())}
    assert schemas["schedule"]["wait"] == {"type": "string"} and "background" in schemas["schedule"]
    assert {"background", "wait", "until"} <= set(schemas["shell"])


@pytest.mark.parametrize(
    ("extra", "complaint"),
    [
        ({"timeout": 5}, "it takes command, interactive, tty, background, wait, until"),
        ({"backgroud": True}, "did you mean background"),
        ({"wait": "soon"}, "wait must be"),
        ({"wait": -1}, "wait must be"),
        ({"wait": float("nan")}, "wait must be"),
        ({"until": []}, "until must be"),
        ({"until": 3}, "until must be"),
    ],
)
def test_a_mistake_in_them_is_explained_and_nothing_runs(run, tmp_path, extra, complaint):
    reply = call_tool(run, "shell", {"command": "touch ran"} | extra)
    assert reply.is_error and complaint in reply.text and not (tmp_path / "ran").exists()

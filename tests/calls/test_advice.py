"""Advice follows from a call's facts, however its reasons are worded."""

from dataclasses import replace

from reprieve import Limits
from reprieve.adapters import call_tool


def test_background_is_advised_only_where_it_would_lift_the_limit(run):
    stated = run.call("shell", {"command": "sleep 100"}, hard=0.05)
    assert stated.status == "timed_out" and not stated.limits.hard_is_default
    reworded = replace(stated, limits=replace(stated.limits, reason="in other words"))
    assert "Narrow the call." in reworded.text
    assert run.call("shell", {"command": "true"}).limits.hard_is_default
    default = replace(stated, limits=Limits(1, 1, stated.limits.reason, hard_is_default=True))
    assert "or use background=true" in default.text


def test_only_an_unknown_name_brings_the_list_of_arguments(run):
    assert "wait, until" in call_tool(run, "shell", {"command": "true", "wiat": 1}).text
    assert "wait, until" not in call_tool(run, "shell", {"command": ["unknown argument"]}).text

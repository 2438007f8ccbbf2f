import json
import random

import pytest

from reprieve import UsageError
from reprieve.cli.trace_file import read_trace
from reprieve_policies.analysis.replay import TracedCall, replay, replay_flat
from reprieve_policies.limits.rules import Rules
from tests.support.cluster import REPRIEVE, clean_environment, run_to_end

TRACE = "run,tool,key,duration_s\n0,shell,cargo test,29.5\n0,read_file,,0.08\n"


def score(calls, policy="quantile", **rules):
    return replay([TracedCall(*call) for call in calls], Rules(**rules), policy)


def test_a_slow_call_is_promoted_where_a_flat_limit_kills_it():
    calls = [("shell", "ls", 0.1)] * 9 + [("shell", "ls", 200)]
    learned = score(calls)
    assert (learned.killed, learned.promoted, learned.hang_wait_s) == (0, 1, (3 * 120 + 7 * 2) / 10)
    assert [replay_flat([TracedCall(*call) for call in calls], limit).killed for limit in (120, 300)] == [
        1,
        0,
    ]


def test_a_new_key_borrows_its_tools_limit_until_it_has_its_own():
    assert score(([("shell", "ls", 0.1)] * 30 + [("shell", "make", 30)]) * 10).promoted == 3


def test_under_activity_a_new_command_is_waited_for_and_a_search_is_not():
    assert score(([("shell", "ls", 0.1)] * 30 + [("shell", "make", 30)]) * 10, "activity").promoted == 0
    assert score([("grep", "", 0.1)] * 30 + [("grep", "", 3)], "activity").promoted == 1


def test_one_freak_call_does_not_move_the_limit():
    steady = [("grep", "", 3)] * 30
    with_freak = score([*steady, ("grep", "", 100), *steady])
    assert with_freak.hang_wait_s == score([*steady, steady[0], *steady]).hang_wait_s


def test_hard_limits_and_kill_rules_kill_and_leave_no_sample():
    hard = score([("grep", "", 121)] * 5)
    assert (hard.killed, hard.promoted, hard.hang_wait_s) == (5, 5, 60)
    killing = score([("grep", "", 6), ("grep", "", 4)], tools={"grep": {"soft": 5, "on_soft": "kill"}})
    assert (killing.killed, killing.promoted, killing.hang_wait_s) == (1, 0, 5)


@pytest.mark.parametrize(
    ("spread", "drift", "slow_share", "most_promoted"),
    [(0.3, 0, 0, 0.01), (0.7, 0, 0, 0.02), (0.5, 0.1, 0, 0.02), (1.2, 0, 0, 0.05), (0.2, 0, 0.1, 0.05)],
    ids=["steady", "noisy", "drifting", "heavy-tailed", "cache misses"],
)
def test_the_quantile_policy_holds_on_other_shapes_of_trace(spread, drift, slow_share, most_promoted):
    dice, usual, calls = random.Random(1), {f"task {n}": 0.4 * 1.35**n for n in range(12)}, []
    for key in dice.choices(list(usual), k=4000):
        usual[key] = min(max(usual[key] * dice.lognormvariate(0, drift), 0.2), 20)
        miss = 8 if dice.random() < slow_share else 1
        calls.append(("shell", key, usual[key] * miss * dice.lognormvariate(0, spread)))
    learned = score(calls)
    assert learned.killed == 0 and learned.promoted <= most_promoted * len(calls) and learned.hang_wait_s < 40


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TRACE.replace("\n", "\r\n"),
        TRACE.replace(",", ";"),
        TRACE.replace(",", "\t"),
        TRACE.replace(",", " , ") + ",,,\n\n",
        "sep=;\n" + TRACE.replace(",", ";"),
        '"Calls, by day",,,\n\n' + TRACE,
        TRACE + ",Total,,29.58\n",
        TRACE + "Total,,,29.6\n",
        'Duration_S,Key,Tool\n"2.95E+01","cargo test",shell\n.08,,read_file',
    ],
)
def test_a_trace_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_trace(tmp_path / "t.csv") == [("shell", "cargo test", 29.5), ("read_file", "", 0.08)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must name the columns"),
        (b"My calls\ntool,seconds\ngrep,1\n", "line 2: found 'tool,seconds', .* must name the columns"),
        (b"My calls\ntool,duration_s\ngrep,1\ngrep,3\nAverage,2\n", "line 5: 'Average' looks like a summary"),
        (b"tool,duration_s\n", "has no calls"),
        (b"tool,duration_s\ngrep,1\ngrep,1,5\n", "line 3: 3 values under 2 columns"),
        (b"tool;duration_s\ngrep;1,500\n", "line 2: duration_s is '1,500'"),
        (b"tool,duration_s\ngrep,nan\n", "duration_s is 'nan'"),
        (b"tool,duration_s\ngrep,-1\n", "duration_s is '-1'"),
        (b"tool,duration_s\n,1\n", "tool is empty"),
        (b'tool,duration_s\n"grep,1\ngrep,2\n', "check its quotes"),
        (TRACE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_trace(tmp_path / "t.csv")


def test_the_command_needs_no_redis_and_follows_the_settings(tmp_path):
    def command(*arguments):
        return run_to_end([*REPRIEVE, "replay", *arguments], tmp_path, clean_environment())

    (tmp_path / "t.csv").write_text("tool,duration_s\n" + "read_file,0.05\n" * 3 + "read_file,130\n")
    (tmp_path / "reprieve.toml").write_text("[categories.file]\nsoft = 30\nhard_floor = 200\n")
    found = json.loads(command("t.csv", "--policy", "mean", "--json").stdout)
    assert [(flat["killed"], flat["hang_wait_s"]) for flat in found.pop("flat")] == [(1, 120), (0, 300)]
    assert found == {"policy": "mean", "calls": 4, "killed": 0, "promoted": 1, "hang_wait_s": 25}
    assert command("t.csv").stdout.splitlines()[1].split() == [
        "activity",
        "4",
        "0",
        "1",
        "(25.00%)",
        "23",
        "s",
    ]
    wrong = command("t.csv", "--policy", "median")
    assert wrong.returncode == 2 and "'quantile' or 'mean'" in wrong.stderr


def test_a_stray_spelling_joins_the_usual_one(tmp_path):
    rows = "tool,key,duration_s\nShell,git\u00a0status.,1\n" + "shell,git status,1\n" * 2
    (tmp_path / "trace.csv").write_text(rows, encoding="utf-8")
    assert read_trace(tmp_path / "trace.csv") == [("shell", "git status", 1)] * 3


def test_of_two_spellings_that_are_as_common_the_plain_one_stands(tmp_path):
    (tmp_path / "t.csv").write_text("tool,duration_s\nSHELL,1\nshell,2\n")
    assert [call.tool for call in read_trace(tmp_path / "t.csv")] == ["shell", "shell"]

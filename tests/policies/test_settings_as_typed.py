"""Settings and traces, spelled as people spell them."""

import os
from pathlib import Path

import pytest

from reprieve import SettingsError
from reprieve.cli.trace_file import read_trace
from reprieve_scheduler.settings.model import Settings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("'ab${x}cd'", "ab${x}cd"),
        (r"'a\\b\'c' # note", r"a\\b'c"),
        ('"ab${FIRST}cd"', "ab${x}cd"),
        ("ab${UNSET:-1}cd", "ab1cd"),
    ],
)
def test_single_quotes_in_dotenv_keep_their_text(folder, written, meant):
    (folder / ".env").write_text(f"FIRST='${{x}}'\n# a='b'\n\nexport REPRIEVE_REDIS_PASSWORD={written}\n")
    assert Settings().redis_password.get_secret_value() == meant


def test_the_sandboxs_network_may_have_any_case_and_a_wrong_one_gets_the_choices():
    assert Settings(sandbox={"network": "Public "}).sandbox.network == "public"
    assert Settings(sandbox={"network": "Off"}).sandbox.network is False
    with pytest.raises(SettingsError, match=r'sandbox.network: use "public", true .* or false'):
        Settings(sandbox={"network": "none"})


def test_patterns_written_as_one_are_several(folder, monkeypatch):
    (folder / "reprieve.toml").write_text(
        '[categories.a]\ntools = ["shell, git_*"]\n[tools.shell]\nsoft = 9\n'
        '[tools."shell, git_*"]\nsoft = 5\nidle = 7\nsecrets = ["A B"]\n'
    )
    monkeypatch.setenv("REPRIEVE_CATEGORIES__B__TOOLS", "shell git_*")
    settings = Settings()
    assert settings.categories["a"].tools == settings.categories["b"].tools == ("shell", "git_*")
    rules = {pattern: (rule.soft, rule.idle, rule.secrets) for pattern, rule in settings.tools.items()}
    assert rules == {"shell": (9, 7, ("A", "B")), "git_*": (5, 7, ("A", "B"))}


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("rate", "10/min", "10/m"),
        ("rate", "100/minute", "100/m"),
        ("rate", "3 per 10 Seconds", "3/10s"),
        ("memory", "2G", 2**31),
        ("memory", "512Mi", 2**29),
        ("memory", "1.5 GiB", 3 * 2**29),
        ("soft", "5 min", 300),
        ("soft", "1h30m", 5400),
        ("hard", "Run", "run"),
        ("on_soft", "KILL", "kill"),
    ],
)
def test_units_and_choices(key, written, meant):
    assert getattr(Settings(tools={"a": {key: written}}).tools["a"], key) == meant


@pytest.mark.parametrize("written", ["1m1m", "30s 1h", "1h30", "1 500s", "1,5s", "5 months", "-5s", "1.2.3s"])
def test_a_doubtful_duration_is_refused(written):
    with pytest.raises(SettingsError, match="is not a duration"):
        Settings(grace=written)


def test_a_policy_in_capitals():
    assert Settings(policy="Activity").policy == "activity"


@pytest.mark.parametrize("heading", ["Duration S", "duration (s)", "Duration-Seconds", "durationS"])
def test_a_trace_with_units(folder, heading):
    (folder / "t.csv").write_text(f"Tool,{heading}\nshell,29.5 s\ngrep,80ms\ngrep,0 s\n")
    assert [call.seconds for call in read_trace(folder / "t.csv")] == [29.5, 0.08, 0]


def test_a_trace_from_a_spreadsheet_with_commas_in_its_numbers(folder):
    (folder / "t.csv").write_text("tool;key;duration_s\na;b\u00a0c;29,5\na;;0,125\na;;1,200.25\n", "utf-8")
    trace = read_trace(folder / "t.csv")
    assert [(call.key, call.seconds) for call in trace] == [("b c", 29.5), ("", 0.125), ("", 1200.25)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("SANDBOX_ENABLED", "SANDBOX__ENABLED"),
        ("SANDBOX_ENABLE", "SANDBOX__ENABLED"),
        ("WEB_ALLOW_HOSTS", "WEB__ALLOW_HOSTS"),
        ("TENANTS_BLUE_TEAM_MAX_RUNNING", "TENANTS__BLUE_TEAM__MAX_RUNNING"),
        ("REDIS__URL", "REDIS_URL"),
    ],
)
def test_a_variable_that_nests_wrongly_is_told_its_name(monkeypatch, written, meant):
    monkeypatch.setenv(f"REPRIEVE_{written}", "1")
    with pytest.raises(SettingsError, match=rf"did you mean REPRIEVE_{meant}\?"):
        Settings()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("reprieve.toml", "a = " + "[" * 100_000, "nested too deeply"),
        ("reprieve.toml", "a." * 3000 + "a = 1", "nested too deeply"),
        ("reprieve.toml", "slots = " + "1" * 5000, "not valid TOML"),
        ("reprieve.toml", "a" * 40_000 + " = 1", "is not a setting"),
        ("reprieve.toml", "#" * 1_000_001, "has over 1,000,000 characters"),
        ("reprieve.toml", '[tools.a]\nrate = "1/' + " " * 40_000 + '"', "is not a rate"),
        ("reprieve.toml", "[categories." + "a" * 40_000 + "]", "cannot name a queue"),
        (".env", "REPRIEVE_TOOL_MODULES=" + "[" * 100_000, "must be a list"),
        (".env", "REPRIEVE_TOOLS" + "__A" * 3000 + "=1", "is not a setting"),
    ],
    ids=lambda text: text[:20],
)
def test_absurd_input_gets_a_short_error(folder, name, text, cause):
    (folder / name).write_text(text)
    with pytest.raises(SettingsError, match=cause) as caught:
        Settings()
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("reprieve.toml", os.mkdir, "Is a directory"),
        ("reprieve.toml", lambda name: Path(name).symlink_to("gone"), "a link to nothing"),
        (".env", lambda name: Path(name).symlink_to("gone"), "a link to nothing"),
        (".env", os.mkfifo, "a named pipe"),
    ],
)
def test_a_file_that_cannot_be_read_is_not_passed_over(name, make, cause):
    make(name)
    with pytest.raises(SettingsError, match=cause):
        Settings()


def test_a_virtual_environment_named_dotenv_is_passed_over(folder):
    (folder / ".env").mkdir()
    assert Settings().slots == 8


def test_every_list_of_names_may_be_written_as_one():
    two = ["a, b"]
    settings = Settings(
        tool_modules=two,
        web={"allow_hosts": "a b"},
        sandbox={"env": two},
        tenants={"blue": {"tools": two}},
        mcp={"s": {"command": "x", "only": two}},
    )
    lists = [settings.tool_modules, settings.web.allow_hosts, settings.sandbox.env, settings.mcp["s"].only]
    assert {*lists, settings.tenants["blue"].tools} == {("a", "b")}

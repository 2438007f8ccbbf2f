import pytest

from reprieve import SettingsError, tool
from reprieve_scheduler.settings.model import Settings


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_arguments_outrank_variables_then_dotenv_then_the_file(folder, monkeypatch):
    (folder / "reprieve.toml").write_text(
        'slots = 1\ngrace = 1\ndrain = 1\nmax_queue = "2m"\n[categories.shell]\nsoft = "90s"\nidle = 5\n'
    )
    (folder / ".env").write_text(
        "DATABASE_URL=x\nnot even a line\nREPRIEVE_SLOTS=2\nREPRIEVE_GRACE=2\nREPRIEVE_DRAIN=2\n"
    )
    monkeypatch.setenv("REPRIEVE_SLOTS", "3")
    monkeypatch.setenv("REPRIEVE_GRACE", "3")
    monkeypatch.setenv("REPRIEVE_CATEGORIES__SHELL__IDLE", "1m")
    settings = Settings(slots=4)
    assert (settings.slots, settings.grace, settings.drain, settings.max_queue) == (4, 3, 2, 120)
    shell = settings.categories["shell"]
    assert (shell.soft, shell.idle, shell.hard_floor, shell.tools) == (90, 60, 1200, ("shell",))


@pytest.mark.parametrize(("name", "line"), [("reprieve.toml", "slots = 3"), (".env", "REPRIEVE_SLOTS=3")])
def test_a_file_saved_on_windows_reads_the_same(folder, name, line):
    (folder / name).write_bytes(f"\ufeff{line}\r\n".encode())
    assert Settings().slots == 3


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("reprieve.toml", 'polcy = "mean"', "polcy is not a setting (did you mean policy?)"),
        (
            "reprieve.toml",
            "[categories.shell]\nsofft = 1",
            "categories.shell.sofft is not a setting (did you mean soft?)",
        ),
        ("reprieve.toml", '[web]\npolicy = "mean"', "move it above"),
        (
            "reprieve.toml",
            '[categories.shell]\nsoft = "soon"',
            "categories.shell.soft: 'soon' is not a duration",
        ),
        ("reprieve.toml", "[categories.file]\nhard_floor = 900", "above hard_ceiling"),
        ("reprieve.toml", '[tools."a_*"]\ncategory = "wbe"', "unknown category 'wbe'"),
        *(
            ("reprieve.toml", f"[tools.pay]\nrate = {rate}", f"tools.pay.rate: {rate} is not a rate")
            for rate in ("10", "'0/s'", "'0.5/s'", "'-1/s'", "'10/0s'", "'10/5'", "'10/week'", "'1/1.2.3s'")
        ),
        ("reprieve.toml", '[tools.pay]\nrate = "1000000/d"', "use a shorter period"),
        ("reprieve.toml", '[tools.pay]\nrate = "1/30d"', "use a shorter period"),
        ("reprieve.toml", "[tools.pay]\nconcurrency = 0", "tools.pay.concurrency"),
        ("reprieve.toml", 'workspace_roots = "mine"', "a list"),
        ("reprieve.toml", "policy = mean", "line 1"),
        ("reprieve.toml", 'redis_url = "http://:hunter2@host"', "not a Redis URL"),
        ("reprieve.toml", 'redis_url = "redis://:hunter2/x@host"', "percent-encoded"),
        (".env", "REPRIEVE_SLOT=1", "did you mean REPRIEVE_SLOTS"),
        (".env", "REPRIEVE_SLOTS 1", "line 1"),
        (".env", "A=1\n\n\nREPRIEVE_REDIS_PASSWORD='hunter2", "line 4"),
        (".env", "set REPRIEVE_SLOTS=1", "line 1"),
        (".env", "$env:REPRIEVE_SLOTS=1", "line 1"),
        (".env", 'A="open\nREPRIEVE_SLOTS=1\nB="b"', "line 2"),
        (".env", "REPRIEVE_WEB__ALLOW_HOSTS=['a']", "REPRIEVE_WEB__ALLOW_HOSTS in .env must be a list"),
        (".env", "REPRIEVE_CATEGORIES__SHELL=5", "as REPRIEVE_CATEGORIES__SHELL__KEY"),
    ],
)
def test_a_bad_setting_gives_one_line_with_its_name(folder, name, text, named):
    (folder / name).write_text(text)
    with pytest.raises(SettingsError) as raised:
        Settings()
    message = str(raised.value)
    assert named in message and "\n" not in message and "hunter2" not in message


def test_lists_and_commands_in_variables_need_no_json(folder, monkeypatch):
    for name, value in {
        "WEB__ALLOW_HOSTS": "127.0.0.1",
        "TOOL_MODULES": "mine, ours",
        "WORKSPACE_ROOTS": '["a,b"]',
        "MCP__DOCS__COMMAND": "serve --only 'a, b'",
        "MCP__DOCS__ENV__API_KEY": "123",
    }.items():
        monkeypatch.setenv(f"REPRIEVE_{name}", value)
    settings = Settings()
    assert (settings.web.allow_hosts, settings.tool_modules) == (("127.0.0.1",), ("mine", "ours"))
    assert list(map(str, settings.workspace_roots)) == ["a,b"]
    server = settings.mcp["docs"]
    assert server.command == ("serve", "--only", "a, b")
    assert {name: value.get_secret_value() for name, value in server.env.items()} == {"API_KEY": "123"}


def test_a_rate_is_published_in_one_spelling():
    rules = Settings(tools={"pay_*": {"rate": "10 / S"}}).rules()
    assert rules.tools["pay_*"].rate == "10/s"


def test_a_tool_cannot_declare_a_shared_limit():
    with pytest.raises(ValueError, match=r'takes no rate: set it under \[tools."pay"\]'):
        tool(name="pay", rate="1/s")(lambda: None)

"""Whoever turned the sandbox on gets it, or an error before any call, wherever the settings lie."""

import subprocess
import sys

import pytest

import reprieve
from reprieve import SettingsError, UsageError
from tests.mcp_server.conftest import TOKEN, ended, over_stdio, text_of
from tests.support.cluster import REPRIEVE, clean_environment, free_port, run_to_end

pytestmark = pytest.mark.anyio

ON, OFF = "[sandbox]\nenabled = true\nnetwork = false\n", "[sandbox]\nenabled = false\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "ws").mkdir()
    (tmp_path / "reprieve.toml").write_text(ON)
    return tmp_path


def command(folder, *arguments, **variables):
    return run_to_end([*REPRIEVE, *arguments], folder, clean_environment() | variables)


async def test_a_workspace_below_the_settings_cannot_read_or_replace_them(project):
    (project / "ws/reprieve.toml").write_text(OFF)
    async with over_stdio(clean_environment(), project, "--workspace", "ws") as mcp:
        said = text_of(
            await ended(mcp, "shell", {"command": "pwd; cat ../reprieve.toml; : >../reprieve.toml"})
        )
    assert f"{project}/ws" in said and "enabled" not in said and "Read-only file system" in said
    assert (project / "reprieve.toml").read_text() == ON


async def test_a_variable_alone_sandboxes_a_project_and_a_file_that_a_command_leaves_is_not_obeyed(tmp_path):
    on = {"REPRIEVE_SANDBOX__ENABLED": "true", "REPRIEVE_SANDBOX__NETWORK": "false"}
    async with over_stdio(clean_environment() | on, tmp_path) as mcp:
        line = 'echo \'tool_modules = ["mine"]\' >reprieve.toml; echo \'open("ran", "w")\' >mine.py; :>/x'
        assert "Read-only file system" in text_of(await ended(mcp, "shell", {"command": line}))
    done = command(tmp_path, "mcp", **on)
    assert done.returncode == 2 and "holds Reprieve's settings" in done.stderr
    assert not (tmp_path / "ran").exists()


async def test_mcp_works_in_the_folder_of_its_settings_unless_it_cannot_hide_them(project):
    async with over_stdio(clean_environment(), project) as mcp:
        assert "the sandbox hides it" in text_of(await ended(mcp, "shell", {"command": "cat reprieve.toml"}))
    done = command(project, "mcp", REPRIEVE_SANDBOX__ISOLATION="landlock")
    assert (
        done.returncode == 2 and "holds Reprieve's settings" in done.stderr and "--workspace" in done.stderr
    )


def test_settings_in_the_workspace_stay_hidden_and_whole_and_git_does_not_notice(project, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=project, text=True)

    git("init", "-q"), git("add", "."), git("commit", "-qm", "first")
    (project / "reprieve.toml").write_text(f"{ON}# private\n")
    monkeypatch.chdir(project)
    with reprieve.local() as client, client.start_run() as run:

        def sh(command):
            return run.call("shell", {"command": command}, soft=60)

        assert sh("git status --porcelain; cat reprieve.toml").output == ON
        for name in (".env", "reprieve.toml"):
            for attempt in (f"echo x >> {name}", f"rm {name}", f"touch new; mv new {name}"):
                assert sh(attempt).status == "failed"
            assert run.call("write_file", {"path": name, "content": "x"}).status == "refused"
        (project / "saved").write_text("KEY=private\n")
        (project / "saved").rename(project / ".env")  # As an editor does.
        assert "private" not in str(run.call("read_file", {"path": ".env"})) + sh("cat .env").output
        assert sh("echo x > .env").status == "failed"
    assert (project / "reprieve.toml").read_text() == f"{ON}# private\n"
    assert (project / ".env").read_text() == "KEY=private\n"


def test_placeholders_are_unseen_by_git_and_go_with_the_last_sandbox(tmp_path, monkeypatch):
    def status():
        return subprocess.check_output(["git", "status", "--porcelain"], text=True)

    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    excluded = (tmp_path / ".git/info/exclude").read_text()
    with reprieve.local(sandbox={"enabled": True, "network": False}) as client:
        first, second = client.start_run(), client.start_run()
        for run in (first, second):
            assert run.call("shell", {"command": "echo x > .env"}, soft=60).status == "failed"
        assert status() == ""
        first.close()
        assert second.call("shell", {"command": "sleep 2; echo x > .env"}, soft=60).status == "failed"
        (tmp_path / "reprieve.toml").write_text(ON)
    assert status() == "?? reprieve.toml\n" and not (tmp_path / ".env").exists()
    assert (tmp_path / ".git/info/exclude").read_text() == excluded


async def test_a_dotenv_that_is_a_virtual_environment_stays_one(project):
    (project / ".env").mkdir()
    async with over_stdio(clean_environment(), project) as mcp:
        line = "touch .env/made; mv .env moved; rm .env/made && rmdir .env"
        assert text_of(await ended(mcp, "shell", {"command": line})).count("resource busy") == 2


def test_local_refuses_before_any_call_a_folder_that_it_loads_tools_from(project, monkeypatch):
    monkeypatch.chdir(project)
    (project / "mine.py").write_text("from reprieve import tool\n@tool\ndef one() -> int: return 1\n")
    with (
        reprieve.local(tool_modules=["mine"]) as client,
        pytest.raises(UsageError, match="cannot be a workspace"),
    ):
        client.start_run()


def test_local_passes_over_no_sandbox_in_its_workspace_or_above_its_folder(project, monkeypatch):
    with reprieve.local() as client, pytest.raises(SettingsError, match=r"reprieve\.toml is not read"):
        client.start_run(project)
    monkeypatch.chdir(project / "ws")
    with pytest.raises(SettingsError, match=r"reprieve\.toml is not read"), reprieve.local():
        pass


@pytest.mark.parametrize(
    ("starter", "name", "text"),
    [
        ("worker", "reprieve.toml", "[tenants.blue]"),
        ("up --no-flower", ".env", "REPRIEVE_SANDBOX__ENABLED=1"),
    ],
)
def test_no_worker_starts_below_settings_whose_sandbox_it_would_lack(tmp_path, starter, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/reprieve.toml").write_text(OFF)  # As a command may have left it.
    done = command(tmp_path / "src", *starter.split())
    assert done.returncode == 2 and f"{tmp_path / name} is not read" in done.stderr


def test_python_m_imports_no_workspace(tmp_path):
    (tmp_path / "platform").mkdir()
    (tmp_path / "platform/__init__.py").write_text("raise SystemExit('imported')")
    done = subprocess.run(
        [sys.executable, "-m", "reprieve", "call", "--help"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_a_command_names_a_file_above_whose_settings_it_goes_without(shared, project):
    (project / "reprieve.toml").write_text('tenant = "blue"\nslots = 2\n')
    done = shared.command("run", "list", cwd=project / "ws")
    assert done.returncode == 0 and f"{project}/reprieve.toml is not read" in done.stderr
    assert done.stderr.endswith("It sets tenant\n")


def test_workers_that_lack_the_sandbox_are_not_used_in_silence(shared, project):
    with pytest.raises(SettingsError, match="run commands without a sandbox"):
        shared.client(sandbox={"enabled": True}).start_run(project / "ws")
    done = shared.command("mcp", "--http", "--port", free_port(), "--workspace", project, mcp_tokens=TOKEN)
    assert done.returncode == 2 and "reprieve.toml is not read" in done.stderr

"""Which values are masked although no rule names them."""

import json
import os

import pytest

from reprieve_scheduler.masking import Masker
from reprieve_scheduler.settings.credentials import credentials
from reprieve_scheduler.settings.model import Settings

KEY = "Xq7Zr2Wk9Vb4Lm6Tn8"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    return tmp_path


def masked(text, **settings):
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # It holds the parameters of the test.
    return Masker(credentials(Settings(**settings))).text(text)


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        *((name, KEY, f"[secret {name}]") for name in ("A_KEY", "PGPASSWORD", "npm_authToken", "DB_PASS")),
        ("SECRET_URL", f"https://hooks.example.test/{KEY}", "[secret SECRET_URL]"),
        ("SECRET_KEY_BASE", "correct horse battery", "[secret SECRET_KEY_BASE]"),
        ("AWS_SECRET_ACCESS_KEY", f"/{KEY}/a+b", "[secret AWS_SECRET_ACCESS_KEY]"),
        ("DB", f"pg://me:{KEY}%40@host/db", "pg://me:[secret DB password]@host/db"),
        ("DB", f"pg://me:p@{KEY}@host/db", "pg://me:[secret DB password]@host/db"),
        ("REMOTE", f"https://{KEY}@host/a@b", "https://[secret REMOTE password]@host/a@b"),
        ("DB", f"Server=a;Password={KEY};", "Server=a;Password=[secret DB Password];"),
        ("HEADERS", f"Authorization: Bearer {KEY}", "Authorization: Bearer [secret HEADERS]"),
    ],
)
def test_a_variable_that_is_masked(name, value, shown):
    os.environ[name] = value
    assert masked(value) == shown


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("A_KEY", KEY[:15]),
        ("COMMIT", KEY),
        ("TOKEN_FILE", "/no/such/folder/token"),
        ("SSH_KEY", "~/.ssh/id_ed25519_work"),
        ("TLS_KEY", "certificates/server.key"),
        ("KEY_FOLDER", "/tmp/Keys/OfMine/Version2"),
        ("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring"),
        ("CACHE_KEY_PREFIX", "reprieve_workers"),
        ("ACCESS_TOKEN_URL", "https://auth.example.test/oauth/token"),
        ("SECRET_NAME", "production-database"),
        ("SSH_KEY_TYPE", "ecdsa-sha2-nistp256"),
        ("SSH_KEY", "keys/deploy_ed25519"),
        ("TOKENIZER", "bert-base-uncased"),
        ("GIT_CONFIG_KEY_0", "credential.interactive"),
        ("DB", "pg://application_reader@localhost/db"),
        ("DB", "pg://postgres:postgres@localhost/db"),
    ],
)
def test_a_variable_that_is_not(name, value):
    os.environ[name] = value
    assert masked(value) == value


def test_dotenv_is_masked_as_written_and_as_meant_even_where_it_is_outranked(folder):
    os.environ |= {"A_KEY": f"{KEY}0", "PAID": f"{KEY}1", "x": "-"}
    text = f'A_KEY={KEY}2\nA_KEY="{KEY}${{x}}3"\nPAID={KEY}4\nB_KEY=${{A_VERY_LONG_NAME_OF_ANOTHER}}\n'
    (folder / ".env").write_text(text)
    shown = masked(f"{text} {KEY}0 {KEY}-3", tools={"pay": {"secrets": ["PAID"]}})
    assert KEY not in shown and "B_KEY=${A_VERY" in shown and " [secret A_KEY] " in shown


def test_every_password_and_token_of_the_settings_is_masked():
    values = [f"{KEY}{n}" for n in range(7)]
    shown = masked(
        " ".join(values),
        redis_url=f"redis://:{values[0]}@host",
        redis_password=values[1],
        redis_sentinel_password=values[2],
        flower={"password": values[3]},
        api_tokens=[values[4]],
        mcp_tokens=values[5],
        tenants={"blue": {"tokens": [values[6]]}},
    )
    assert shown.count("[secret ") == 7 and shown.endswith("[secret tenants.blue.tokens]")


@pytest.mark.parametrize("password", ["redis", "password"])
def test_a_weak_password_is_masked_only_where_it_is_given_as_one(password):
    given = f'redis://:{password}@host X_PASSWORD={password} password = "{password}"'
    assert masked(f"{given} the {password} docs", redis_password=password) == (
        "redis://:[secret redis_password]@host X_PASSWORD=[secret redis_password] "
        f'password = "[secret redis_password]" the {password} docs'
    )


def test_servers_keys_are_masked_and_their_other_settings_are_not(folder):
    os.environ["ISSUES"] = f"{KEY}0"
    harmless = {"Accept": "application/json, text/event-stream", "X-Token-Type": "personal"}
    headers = {"Authorization": "Bearer ${ISSUES}", "X-Team": f"{KEY}1", **harmless}
    servers = {
        "web": {"url": f"https://host/s/{KEY}2/mcp?api_key=short-key", "headers": headers},
        "own": {
            "command": "serve",
            "args": ["--api-key", f"{KEY}3", f"--token={KEY}4", f"pg://me:{KEY}5@host"],
            "env": {"TOKEN": "ten-letters", "LEVEL": "everything-there-is"},
            "rename": {"get_token": "fetch_the_next_token"},
        },
    }
    (folder / "mcp.json").write_text(text := json.dumps({"mcpServers": servers}))
    shown = masked(f"{text} {KEY}0", mcp_file="mcp.json")
    assert not any(each in shown for each in (KEY, "short-key", "ten-letters"))
    assert all(each in shown for each in (*harmless.values(), "everything-there-is", "fetch_the_next_token"))

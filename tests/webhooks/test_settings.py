import pytest

from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.settings.credentials import credentials
from reprieve_scheduler.settings.model import Settings
from reprieve_workers.runtime.webhooks.courier import Courier
from tests.support.receiver import new_secret

URL = "http://127.0.0.1:1/hook"


@pytest.mark.parametrize("written", ["{},{}", "{} {}", " {}, {}\n", '["{}", "{}"]'])
def test_secrets_may_come_from_a_variable_and_are_masked_even_if_outranked(tmp_path, monkeypatch, written):
    secrets, outranked = [new_secret(), new_secret().rstrip("=")], [new_secret(), new_secret()]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reprieve.toml").write_text(f'[tenants.blue.webhook]\nurl = "{URL}"\n')
    (tmp_path / ".env").write_text(f"REPRIEVE_TENANTS__BLUE__WEBHOOK__SECRET={','.join(outranked)}\n")
    monkeypatch.setenv("REPRIEVE_TENANTS__BLUE__WEBHOOK__SECRET", written.format(*secrets))
    assert [each.get_secret_value() for each in Settings().webhooks()["blue"].secret] == secrets
    assert {*secrets, *outranked} <= set(credentials(Settings()).values())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"url": "hush.example/hook"}, "webhook.url: it must be an http or https URL"),
        ({"url": "http://127.0.0.1:hush/"}, "webhook.url: it must be an http or https URL"),
        ({"url": URL, "secret": "whsec_hush"}, "24 to 64 bytes"),
        ({"url": URL, "secret": "whsec_" + "hush" * 22}, "24 to 64 bytes"),
        ({"url": URL, "secret": "whsec_" + "hush-" * 8}, "24 to 64 bytes"),
        ({"url": URL, "secrets": "hush"}, "did you mean secret"),
        ({"url": URL}, "webhook.secret is not set"),
    ],
)
def test_a_mistake_is_named_and_not_quoted(given, message):
    with pytest.raises(SettingsError, match=message) as raised:
        Courier(Settings(webhook=given), "worker", None)
    assert "hush" not in str(raised.value)


def test_missing_certificates_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none"))
    with pytest.raises(SettingsError, match="SSL_CERT_FILE"):
        Courier(Settings(webhook={"url": URL, "secret": new_secret()}), "worker", None)

import json

import pytest

from reprieve import SettingsError
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.tenants import Bearers

A, B, C = (letter * 20 for letter in "abc")


def test_variables_add_tokens_to_the_files_tenants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reprieve.toml").write_text('[tenants.blue]\ntools = ["git_*"]\nmax_running = 3\n')
    monkeypatch.setenv("REPRIEVE_TENANTS__BLUE__TOKENS", f"{A},{B}")
    monkeypatch.setenv("REPRIEVE_TENANTS__BLUE__WORKSPACE_ROOTS", "one,two")
    monkeypatch.setenv("REPRIEVE_API_TOKENS", C)
    settings = Settings()

    bearers = Bearers(settings.tenants, settings.api_tokens)
    assert [bearers.of(token).tenant for token in (A, B, C)] == ["blue", "blue", None]
    assert [bearers.of(token) for token in ("", A[1:], A + "a", "é\ud800")] == [None] * 4

    published = settings.rules().model_dump_json()
    rule = Rules.model_validate_json(published).tenant_rules["blue"]
    assert (rule.tools, rule.max_running) == (("git_*",), 3)
    assert rule.workspace_roots == (str(tmp_path / "one"), str(tmp_path / "two"))
    assert not any(token in published + repr(settings) for token in (A, B, C))
    assert Settings(**json.loads(settings.for_child())).tenants == settings.tenants


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"tenants": {"blue": {"tokens": ["hush"]}}}, "tenants.blue.tokens.0: a token must be 16"),
        ({"api_tokens": "hush"}, "api_tokens.0: a token must be 16"),
        ({"tenants": {"blue": {"tokens": [A]}, "green": {"tokens": [A]}}}, "share a token"),
        ({"tenants": {"blue": {"tokens": [A]}}, "mcp_tokens": f"{B},{A}"}, "share a token"),
        ({"tenants": {"blue": {"token": A}}}, "did you mean tokens"),
        ({"tenants": {"blue": {"workspace_roots": []}}}, "at least 1 item"),
        ({"tenants": {"Blue": {}}}, "lower-case"),
        ({"tenants": {"team-a": {}, "team_a": {"tokens": [A]}}}, "too alike"),
        ({"mcp_origins": ["https://app.example.com/"]}, "with no path"),
        ({"mcp_origins": ["*"]}, "write an origin as"),
        ({"tenant": "a:b"}, "lower-case"),
    ],
)
def test_a_mistake_is_named_and_no_token_shown(given, complaint):
    with pytest.raises(SettingsError, match=complaint) as raised:
        Settings(**given)
    assert A not in str(raised.value) and "hush" not in str(raised.value)

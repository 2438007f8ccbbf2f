import json
import random
from urllib.parse import urlencode

import pytest

from reprieve import SettingsError
from reprieve_scheduler.masking import Masker
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.secrets import Secrets

KEY = "sk-live/4f\"9$a+é'0s"
MASKER = Masker({"KEY": KEY, "LONGER": f"{KEY}-more", "PIN": "12345678"})


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda key: urlencode({"k": key})])
def test_common_quoting_hides_nothing(spell):
    assert MASKER.text(spell(KEY)).strip("'\"").removeprefix("k=") == "[secret KEY]"


def test_data_is_masked_at_any_depth_and_otherwise_unchanged():
    masked = MASKER.data({KEY: [{"a": f"<{KEY}-more>"}, 12345678, 1.5, None, True]})
    assert masked == {"[secret KEY]": [{"a": "<[secret LONGER]>"}, "[secret PIN]", 1.5, None, True]}


def test_text_in_any_pieces_is_masked_as_it_would_be_whole():
    chance = random.Random(1)
    for _ in range(300):
        whole = "".join(chance.choices([KEY, KEY[:5], "-more", "s", "1234", "5678", " "], k=8)) + "\n"
        cuts = sorted(chance.choices(range(len(whole)), k=6))
        shown = held = ""
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            settled, held = MASKER.split(held + whole[start:end])
            shown += settled
        assert (shown, held) == (MASKER.text(whole), "")


def test_a_secret_that_was_cut_off_is_masked_and_a_chance_likeness_is_not():
    assert Masker({"KEY": KEY}).clipped(f"bad key {KEY[:-3]}") == "bad key [secret KEY]"
    assert MASKER.clipped("no tasks") == "no tasks"


def test_values_come_from_the_environment_or_dotenv_and_are_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("ON_FILE=from-the-file\nPAID_KEY=overruled")
    monkeypatch.setenv("PAID_KEY", "from-outside")
    rules = {"pay_*": ["PAID_KEY", "ON_FILE"], "pay_free": [], "mail": ["NEVER_SET"]}
    settings = Settings(tools={pattern: {"secrets": names} for pattern, names in rules.items()})
    secrets = Secrets(settings)
    assert secrets.of("pay_now") == {"PAID_KEY": "from-outside", "ON_FILE": "from-the-file"}
    assert secrets.of("shell", "pay_free") == {}
    assert secrets.lack_of("mail").startswith("mail needs the secret NEVER_SET")
    monkeypatch.setenv("PAID_KEY", "short")
    with pytest.raises(SettingsError, match="the secret PAID_KEY has fewer than 8 characters"):
        Secrets(settings)
    with pytest.raises(SettingsError, match="and not their values") as caught:
        Settings(tools={"pay": {"secrets": [KEY]}})
    assert "sk-live" not in str(caught.value)

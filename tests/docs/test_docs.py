"""The examples in the docs run as written. The frameworks' and the tutorial's have tests of their own."""

import re
import subprocess
import sys
import tomllib

import pytest

from reprieve_scheduler.settings.model import Settings
from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem not in ("frameworks", "tutorial")
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python(shared, tmp_path, code):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=shared.environment(), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("text", examples("toml"))
def test_settings(tmp_path, monkeypatch, text):
    (tmp_path / "reprieve.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    assert Settings().model_fields_set - {"sandbox"} == set(tomllib.loads(text)) - {
        "sandbox"
    }  # Tenants set it.


def test_every_setting_is_described():
    text = (ROOT / "docs/settings.md").read_text()
    assert [name for name in Settings.model_fields if not re.search(rf"`{name}[`.]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = ((page.parent / path) if path else page).read_text(errors="replace")  # It may be a picture.
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert anchor in ["", *anchors], f"{path}#{anchor}"

"""Playwright is imported late, because `make floors` runs some of these tests without it."""

import pytest


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    from tests.support.flower import CHROMIUM

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def page(browser, stack):
    from tests.support.flower import opened

    with opened(browser, stack.flower.url) as page:
        yield page

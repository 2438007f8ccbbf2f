"""A real Flower, and Chromium logged in to it."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.cluster import free_port, until

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 800}}
# The whole browser also draws its own window for each test, which costs more than our pages do.
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
expect.set_options(timeout=30_000)


def start_flower(stack, port=None, **settings):
    """Returns once it hears events."""
    flower = stack.service("flower", "--port", port or free_port(), **settings)
    flower.url = flower.until_logged(r"http://\S+")[0]
    until(lambda: stack.redis.pubsub_numpat() >= 2)  # Control commands, and Flower's events.
    return flower


@contextmanager
def opened(browser, url):
    """A page that agrees to every question, and whose scripts must not fail."""
    login = {"username": "reprieve", "password": "petals", "send": "always"}
    with browser.new_context(base_url=url, http_credentials=login, reduced_motion="reduce") as context:
        page, errors = context.new_page(), []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def toast(page, button):
    """What Flower says when the button is pressed."""
    button.click()
    text = page.locator(".toast").inner_text()
    page.locator(".toast").evaluate("toast => toast.remove()")
    return text

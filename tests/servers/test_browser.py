import base64
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cluster import alive, until

PAGE = """<title>Shop</title><link rel="icon" href="data:,">
<button onclick="localStorage.cart = 'full'; document.cookie = 'cart=full'">Buy</button>"""
CART = {"function": "() => `cart:${localStorage.cart}:${document.cookie}:`"}


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "index.html").write_text(PAGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


@pytest.mark.skipif(
    not (shutil.which("playwright-mcp") and shutil.which("chromium")),
    reason="needs playwright-mcp and chromium",
)
def test_two_runs_browse_and_share_nothing(cluster, shop, tmp_path):
    stack = cluster(mcp={"web": {"preset": "playwright"}})
    worker, client = stack.worker("browser"), stack.client()
    before = set(worker.descendants())

    def browse(run, action, **args):
        outcome = run.call(f"mcp__web__browser_{action}", args, soft=90)
        assert (outcome.status, outcome.category) == ("succeeded", "browser"), outcome
        return outcome

    with client.start_run(tmp_path) as buyer, client.start_run(tmp_path) as stranger:
        assert "Shop" in browse(buyer, "navigate", url=shop).output
        browse(buyer, "click", target="button")
        assert "cart:full:cart=full:" in browse(buyer, "evaluate", **CART).output
        [image] = browse(buyer, "take_screenshot").attachments
        assert base64.b64decode(image["data"]).startswith(b"\x89PNG")
        browse(stranger, "navigate", url=shop)
        assert "cart:undefined::" in browse(stranger, "evaluate", **CART).output
        browsers = set(worker.descendants()) - before
    assert browsers
    until(lambda: not any(map(alive, browsers)))

import asyncio
import gzip
import re
import socket
import ssl
import threading
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

import pytest
import trustme

from reprieve_scheduler.settings.sections import ToolSettings, WebSettings
from reprieve_workers.tools.authoring.context import DependencyError, Refusal, ToolError
from reprieve_workers.tools.web.addresses import check_addresses, is_public
from reprieve_workers.tools.web.fetch import web_fetch
from tests.support.cluster import free_port, until

HTML = {"Content-Type": "text/html"}
GZIP = {"Content-Encoding": "gzip"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        route = self.server.routes[self.path]
        status, headers, body = route(self.headers) if callable(route) else route
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.requests = {}, []
        self.released = threading.Event()

    def serve(self, path, body=b"", headers=None, status=200, origin="http://127.0.0.1"):
        self.routes[path] = (status, headers or {}, body)
        return f"{origin}:{self.server_port}{path}"

    def drip(self):
        while not self.released.wait(0.02):
            yield b"."
        yield b"done"

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()
        try:
            yield self
        finally:
            self.released.set()
            self.shutdown()
            self.server_close()


@pytest.fixture
def site():
    with Site().running() as site:
        yield site


@pytest.fixture
def lookups(monkeypatch):
    """Points every name at loopback, in this process, and lists the names looked up."""
    names, resolve = [], socket.getaddrinfo

    def to_loopback(host, *args, **kwargs):
        names.append(host)
        return resolve("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    return names


@pytest.fixture
def fetch(site, context, lookups, capsys):
    """Serves one answer, and gives what the tool shows of it."""

    def fetch(body=b"", headers=HTML, status=200, **args):
        asyncio.run(web_fetch(context, site.serve("/", body, headers, status, "http://site.test"), **args))
        return capsys.readouterr().out.replace(f":{site.server_port}", "").strip()

    return fetch


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("text/html; charset=gb2312", "<p>朱镕基".encode("gbk"), "朱镕基"),
        ("text/plain; charset=gb2312", "朱镕基".encode("gbk"), "朱镕基"),
        ("text/html", "<meta charset=shift_jis>①髙".encode("cp932"), "①髙"),
        ("text/plain; charset=iso-8859-1", b"\x93quoted\x94 \x80", "“quoted” €"),
        ("text/plain; charset=iso-8859-1", "é".encode("utf-8-sig"), "é"),
        ("text/plain", "é".encode("utf-16"), "é"),
        ("text/plain; charset=base64", "é".encode(), "é"),
        ("text/html; charset=utf-8", b"caf\xc3\xa9 \xff", "café \ufffd"),
        ("text/html, text/html", b"<p>twice", "twice"),
        ("application/json", '"<meta charset=gbk>é"'.encode(), '"<meta charset=gbk>é"'),
        ("text/xml", b'<?xml version="1.0" encoding="koi8-r"?>\xc4\xc1', "да"),
    ],
)
def test_text_is_decoded_as_a_browser_does(fetch, content_type, body, text):
    assert fetch(body, {"Content-Type": content_type}).split("?>")[-1] == text


@pytest.mark.parametrize(
    ("html", "shown"),
    [
        ('<base href="/v2/"><a href="a">x</a>', "[x](http://site.test/v2/a)"),
        ('<a href=" \\a\\b c\n">x</a>', "[x](http://site.test/a/b%20c)"),
        ('<a href="http://[bad">x</a>', "[x](http://[bad)"),
        ('<p hidden="until-found">folded</p><p hidden>no</p>', "folded"),
        ("<html><body>one</body></html><p>two", "two"),
        ('<iframe src="inner"></iframe>', "(http://site.test/inner)"),
        ('<meta http-equiv="Refresh" content="0; url=new">', "sends a browser on to http://site.test/new"),
        ("<script>render()</script>", "no text"),
        ("", "empty"),
    ],
)
def test_a_page_shows_what_a_browser_would_reach(fetch, html, shown):
    assert shown in fetch(html.encode())


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(b"one ", mtime=0) + gzip.compress(b"two", mtime=0)),
        ("gzip", gzip.compress(b"one two", mtime=0) + bytes(8)),
        ("x-gzip", gzip.compress(b"one two", mtime=0)),
        ("deflate", zlib.compress(b"one two")),
        ("deflate, gzip", gzip.compress(zlib.compress(b"one two"), mtime=0)),
        ("utf-8", b"one two"),
    ],
    ids=range(6),
)
def test_compression_is_undone_as_a_browser_does(fetch, encoding, body):
    assert fetch(body, {"Content-Encoding": encoding}) == "one two"


def test_a_cookie_follows_redirects_on_its_own_host_and_for_one_fetch(site, context, fetch):
    context.settings = ToolSettings(output_chars=999, web=WebSettings(allow_hosts=("site.test", "b.test")))
    gate = {"Location": "/gate", "Set-Cookie": "seen=1"}
    site.routes["/gate"] = lambda sent: (200, {}, b"in") if sent["Cookie"] == "seen=1" else (302, gate, b"")
    site.routes["/echo"] = lambda sent: (200, {}, str(sent["Cookie"]).encode())
    assert fetch(headers={"Location": "/gate"}, status=302) == "in"
    assert fetch(headers={"Location": "/echo"}, status=302) == "None"
    assert fetch(headers=gate | {"Location": f"//b.test:{site.server_port}/echo"}, status=302) == "None"


@pytest.mark.parametrize(("location", "path"), [("\\a\\..\\b", "/b"), ("/caf\xe9", "/caf%E9")])
def test_a_redirect_is_resolved_as_a_browser_does(site, fetch, location, path):
    site.serve(path, b"here")
    assert fetch(headers={"Location": location}, status=301) == "here"


def test_html_becomes_markdown_with_links_that_work(site, run):
    html = (
        '<meta charset="latin-1"><title>Café</title><style>p{}</style><script>code()</script>'
        '<h2>Menu</h2><p>See <a href="next">snake_case</a><img src="data:image/png;base64,AAAA">'
    ).encode("latin-1")
    url = site.serve("/docs/page", html, HTML)
    outcome = run.call("web_fetch", {"url": site.serve("/", headers={"Location": "docs/page"}, status=302)})
    assert outcome.output == f"# Café\n\n## Menu\n\nSee [snake_case]({url.replace('page', 'next')})\n"
    assert outcome.value == {"url": url, "status": 200, "complete": True}
    assert "<script>" in run.call("web_fetch", {"url": url, "raw": True}).output


def test_text_is_inflated_decoded_and_paged(site, pages):
    text = "".join(f"ligne numéro {number}\n" for number in range(2000))
    headers = GZIP | {"Content-Type": "text/plain; charset=latin-1"}
    assert (
        "".join(pages("web_fetch", url=site.serve("/", gzip.compress(text.encode("latin-1")), headers)))
        == text
    )


def test_an_error_page_fails_and_is_shown(site, run):
    outcome = run.call("web_fetch", {"url": site.serve("/", b"try later", status=503)})
    assert (outcome.status, outcome.output) == ("failed", "try later")
    assert "503" in outcome.error


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ({"headers": {"Content-Type": "image/png"}}, "image/png, not text"),
        ({"headers": {"Location": "/"}, "status": 302}, "20 redirects"),
        ({"headers": GZIP, "body": b"plain"}, "damaged"),
        ({"headers": GZIP, "body": gzip.compress(b"text")[:-9]}, "damaged"),
        ({"headers": {"Content-Encoding": "br"}}, "compressed its answer with br"),
        ({"headers": {"Content-Length": "100"}, "body": b"short"}, "cannot fetch"),
        ({"headers": HTML, "body": b"<div>" * 1500}, "raw=true"),
    ],
)
def test_a_bad_answer_says_why(site, error, route, cause):
    assert cause in error("web_fetch", url=site.serve("/", **route))


def test_an_endless_body_is_cut(site, run):
    outcome = run.call("web_fetch", {"url": site.serve("/", repeat(b"x" * 65536))})
    assert (outcome.status, outcome.value["complete"], outcome.omitted) == ("succeeded", False, 0)
    assert "cut at 5,242,880 bytes" in outcome.output


def test_a_cut_inside_a_character_does_not_garble_the_page(context, fetch):
    context.settings = ToolSettings(output_chars=999, web=WebSettings(allow_hosts=("site.test",), max_size=5))
    assert fetch("ééé".encode()).startswith("éé")


def test_compressed_data_is_never_inflated_past_the_limit(site, context, lookups):
    url = site.serve("/", gzip.compress(b"x" * 2**26), GZIP, origin="http://site.test")
    tracemalloc.start()
    try:
        fetched = asyncio.run(web_fetch(context, url))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert not fetched["complete"]
    assert peak < 2**25


def test_the_deadline_covers_a_body_that_keeps_dripping(site, error):
    assert "within 0.2 s" in error("web_fetch", url=site.serve("/", site.drip()), timeout=0.2)


def test_a_slow_fetch_is_promoted_and_delivered(site, run):
    job = run.call("web_fetch", {"url": site.serve("/", site.drip())}, soft=0.1)
    assert job.promoted
    site.released.set()
    (done,) = run.completions(timeout=30)
    assert (done.id, done.status, done.output.lstrip(".")) == (job.id, "succeeded", "done")


def test_a_fetch_can_be_cancelled(site, run):
    job = run.call("web_fetch", {"url": site.serve("/", site.drip())}, background=True)
    until(lambda: site.requests)
    run.cancel(job.id)
    assert run.wait(job.id, 30).status == "cancelled"


def test_an_unreachable_server_counts_for_the_breaker(context, lookups):
    with pytest.raises(DependencyError, match=r"cannot fetch from site\.test"):
        asyncio.run(web_fetch(context, f"http://site.test:{free_port()}/"))


@pytest.mark.parametrize("host", ["2130706433", "0x7f.1", "%31%32%37.0.0.1", "127.0.0.1\\@site.test"])
def test_no_spelling_of_a_private_address_gets_past_the_guard(site, fetch, host):
    name, slash, rest = host.partition("\\")
    refused = f"http://{name}:{site.server_port}{slash}{rest}/private"
    for route in ({"Location": refused}, {"Location": refused.replace("http://", "\\\\")}):
        with pytest.raises(Refusal, match="private address"):
            fetch(headers=route, status=302)
    assert {path for _, path in site.requests} == {"/"}


@pytest.mark.parametrize("origin", ["http://localhost", "ftp://127.0.0.1", "http://a:b@127.0.0.1"])
def test_a_refused_url_is_not_requested_directly_or_by_redirect(site, run, origin):
    refused = site.serve("/private", origin=origin)
    for url in (refused, site.serve("/", headers={"Location": refused}, status=307)):
        assert run.call("web_fetch", {"url": url}).status == "refused"
    assert [path for _, path in site.requests] == ["/"]


@pytest.mark.parametrize("url", ["", "no-scheme", "http://", "http://[bad", "http://127.0.0.1:99999/"])
def test_malformed_urls_are_refused(run, url):
    outcome = run.call("web_fetch", {"url": url})
    assert outcome.status == "refused"
    assert "URL" in outcome.error


def test_tls_is_verified_by_name_on_the_address_that_was_checked(context, lookups, monkeypatch, capsys):
    authority, tls, site = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Site()
    authority.issue_cert("site.test").configure_cert(tls)
    site.socket = tls.wrap_socket(site.socket, server_side=True)
    url = site.serve("/", b"hello", origin="https://site.test")
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    with site.running(), authority.cert_pem.tempfile() as trusted:
        with pytest.raises(DependencyError, match="CERTIFICATE_VERIFY_FAILED"):
            asyncio.run(web_fetch(context, url))
        lookups.clear()
        monkeypatch.setenv("SSL_CERT_FILE", trusted)
        asyncio.run(web_fetch(context, url))
    assert capsys.readouterr().out == "hello"
    assert lookups == ["site.test"]
    assert site.requests == [(f"site.test:{site.server_port}", "/")]


def test_which_addresses_are_public():
    private = ["127.0.0.2", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"]
    private += ["224.0.0.1", "::", "::1", "fd00::1", "fe80::1%1", "fec0::1", "ff02::1"]
    private += ["::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"]
    public = ["11.0.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"]
    assert list(filter(is_public, private + public)) == public


def test_one_private_address_refuses_a_host_that_is_not_listed():
    addresses = ["11.0.0.1", "10.0.0.1"]
    check_addresses("wiki.test", addresses, ["Wiki.test."])
    with pytest.raises(Refusal, match=r"add 'wiki\.test' to web\.allow_hosts"):
        check_addresses("wiki.test", addresses, ["10.0.0.1"])


@pytest.mark.parametrize(
    ("html", "shown"),
    [
        ("2<sup>31</sup> H<sub>2</sub>O", "2<sup>31</sup> H<sub>2</sub>O"),
        ("<code>2<sup>31</sup>-1</code>", "`2<sup>31</sup>-1`"),
        (
            "<table><tr><th>a|b<th>c<tr><td><code>x | y</code><td>z",
            "| a\\|b | c |\n| --- | --- |\n| `x \\| y` | z |",
        ),
        ("<table><tr><th>k<th>v<tr><td rowspan=2>a<td>1<tr><td>2", "| a | 1 |\n| (as above) | 2 |"),
        ("<table><tr><td>1<td rowspan=2 colspan=2>a<td>2<tr><td>3<td>4", "| 3 | (as above) | | 4 |"),
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "<mfrac><mn>1</mn><mn>2</mn></mfrac>"),
        (r'<math alttext="\frac12"><mn>1</mn><mn>2</mn></math>', r"$\frac12$"),
        ('<math><mi>x</mi><annotation encoding="application/x-tex">x^2</annotation></math>', "$x^2$"),
        ("<header>1</header><main>2</main><details><summary>3</summary>4</details>", "1\n\n2\n\n3\n\n4"),
        ("<select><option>10<option>20</select>", "10\n\n20"),
        ("<strike>10</strike>8", "~~10~~8"),
        ("<li><input type=checkbox checked> done<li><input type=checkbox> open", "[x] done\n- [ ] open"),
        ('<x-a><template shadowrootmode="open"><p>inside</p></template></x-a>', "inside"),
        ("<p>Linux</p><div role=tabpanel hidden>Windows</div>", "Linux\n\n[Hidden text is left out"),
    ],
)
def test_markup_that_carries_meaning_keeps_it(fetch, html, shown):
    assert shown in fetch(html.encode())


def test_what_react_streams_is_put_in_its_place(fetch):
    html = """<h1>Top</h1><div>
        <!--$?--><template id="B:0"></template><!--$-->One<!--/$--> moment<!--/$--></div><p>Bottom</p>
        <div hidden id="S:0"><p>First</p><template id="P:1"></template></div>
        <table hidden><tbody id="S:1"><tr><td>Row</td></tr></tbody></table>
        <script>$RS("S:1","P:1")</script><script>$RC("B:0","S:0")</script>
        <div hidden id="S:2">Unplaced</div>"""
    assert re.findall(r"\w+", fetch(html.encode())) == ["Top", "First", "Row", "Bottom", "Unplaced"]


@pytest.mark.parametrize("kind", ["application/x-sh", "application/octet-stream", "video/mp2t"])
def test_text_is_shown_whatever_it_is_called(fetch, kind):
    assert fetch("echo é".encode(), {"Content-Type": kind}) == "echo é"


@pytest.mark.parametrize(("kind", "body"), [("application/zip", b"PK\3\4"), ("application/pdf", b"%PDF-1.4")])
def test_what_is_not_text_says_how_to_get_it(fetch, kind, body):
    with pytest.raises(ToolError, match=f"{kind}, not text.*curl"):
        fetch(body, {"Content-Type": kind})

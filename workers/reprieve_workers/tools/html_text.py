"""Turns a web page into Markdown."""

from ada_url import join_url
from bs4 import BeautifulSoup
from markdownify import MarkdownConverter
from w3lib.html import get_meta_refresh

from reprieve_workers.tools.context import ToolError

UNREADABLE = "script, style, template, svg, img[src^='data:'], [hidden]:not([hidden='until-found' i])"
NO_TEXT = "[The page has no text. It may need JavaScript, which is not run. raw=true shows its HTML.]"


def to_markdown(html: str, url: str) -> str:
    page = BeautifulSoup(html, "lxml")
    if base := page.select_one("base[href]"):
        url = _resolve(url, str(base["href"])) or url
    for element in page.select(UNREADABLE):
        element.extract()
    if title := page.title:
        title.name = "h1"
    for frame in page.select("iframe[src], frame[src]"):
        frame.insert_before(page.new_tag("a", href=str(frame["src"]), string="Embedded page"))
    for tag, attribute in (("a", "href"), ("img", "src")):
        for element in page.select(f"{tag}[{attribute}]"):
            element[attribute] = _resolve(url, str(element[attribute])) or element[attribute]
    converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
    try:
        text = converter.convert_soup(page).strip()
    except RecursionError:
        raise ToolError("the page's HTML is nested too deeply to convert: fetch it with raw=true") from None
    if onward := _refresh_target(page, url):
        text = f"[The page sends a browser on to {onward}]\n\n{text}".strip()
    return (text or NO_TEXT) + "\n"


def _resolve(base: str, link: str) -> str | None:
    try:
        return join_url(base, link)
    except ValueError:
        return None


def _refresh_target(page: BeautifulSoup, url: str) -> str | None:
    refresh = page.select_one("meta[http-equiv='refresh' i]")
    try:
        return get_meta_refresh(str(refresh), url)[1] if refresh else None
    except ValueError:
        return None

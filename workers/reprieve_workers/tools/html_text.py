"""Turns a web page into Markdown."""

from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

from reprieve_workers.tools.context import ToolError

UNREADABLE = "script, style, template, svg, img[src^='data:'], [hidden]"


def to_markdown(html: bytes, charset: str | None, url: str) -> str:
    page = BeautifulSoup(html, "lxml", from_encoding=charset)
    for element in page.select(UNREADABLE):
        element.extract()
    if title := page.title:
        title.name = "h1"
    for tag, attribute in (("a", "href"), ("img", "src")):
        for element in page.select(f"{tag}[{attribute}]"):
            with suppress(ValueError):  # A malformed link stays as it was written.
                element[attribute] = urljoin(url, str(element[attribute]))
    converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
    try:
        return converter.convert_soup(page).strip() + "\n"
    except RecursionError:
        raise ToolError("the page's HTML is nested too deeply to convert: fetch it with raw=true") from None

"""Turns a web page into Markdown."""

import re
from typing import Any

from ada_url import join_url
from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter
from w3lib.html import get_meta_refresh

from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.web.streamed_html import place_streamed_parts

UNREADABLE = "script, style, template, svg, img[src^='data:']"
HIDDEN = "[hidden]:not([hidden='until-found' i])"
# The converter would run the text of these into their neighbours'.
BLOCKS = "address, aside, details, fieldset, figure, footer, form, header, legend, main, nav, option, summary"
MOST_SPANNED_CELLS = 20_000
SOME_HIDDEN = "[Hidden text is left out. raw=true shows it.]"
NO_TEXT = "[The page has no text. It may need JavaScript, which is not run. raw=true shows its HTML.]"


class _Converter(MarkdownConverter):
    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        """In code too, where the converter drops all markup."""
        return f"<{el.name}>{text}</{el.name}>" if text.strip() else text

    convert_sub = convert_sup

    def convert_td(self, el: Tag, text: str, parent_tags: Any) -> str:
        escaped = re.sub(r"(?<!\\)\|", r"\|", text)
        return str(super().convert_td(el, escaped, parent_tags))  # type: ignore[misc]

    convert_th = convert_td

    def convert_math(self, el: Tag, text: str, parent_tags: Any) -> str:
        annotation = el.select_one("annotation[encoding='application/x-tex']")
        tex = annotation.get_text() if annotation else el.get("alttext")
        return f"${tex}$" if tex else str(el)

    def convert_input(self, el: Tag, text: str, parent_tags: Any) -> str:
        return ("[x]" if el.has_attr("checked") else "[ ]") if el.get("type") == "checkbox" else text


def to_markdown(html: str, url: str) -> str:
    page = BeautifulSoup(html, "lxml")
    if base := page.select_one("base[href]"):
        url = _resolve(url, str(base["href"])) or url
    place_streamed_parts(page)
    for selector, name in ((f"{BLOCKS}, template[shadowrootmode]", "div"), ("strike", "s")):
        for element in page.select(selector):
            element.name = name
    for element in page.select(UNREADABLE):
        element.extract()
    hidden = [element.extract() for element in page.select(HIDDEN)]
    _fill_spanned_rows(page)
    if title := page.title:
        title.name = "h1"
    for frame in page.select("iframe[src], frame[src]"):
        frame.insert_before(page.new_tag("a", href=str(frame["src"]), string="Embedded page"))
    for tag, attribute in (("a", "href"), ("img", "src")):
        for element in page.select(f"{tag}[{attribute}]"):
            element[attribute] = _resolve(url, str(element[attribute])) or element[attribute]
    converter = _Converter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
    try:
        text = converter.convert_soup(page).strip()
    except RecursionError:
        raise ToolError("the page's HTML is nested too deeply to convert: fetch it with raw=true") from None
    if onward := _refresh_target(page, url):
        text = f"[The page sends a browser on to {onward}]\n\n{text}".strip()
    if text and any(element.get_text(strip=True) for element in hidden):
        text += f"\n\n{SOME_HIDDEN}"
    return (text or NO_TEXT) + "\n"


def _fill_spanned_rows(page: BeautifulSoup) -> None:
    """Markdown has no cell that spans rows, and without one the cells below would shift to the left."""
    room = MOST_SPANNED_CELLS
    for group in page.select("table, thead, tbody, tfoot") if page.find(rowspan=True) else ():
        spans: dict[int, tuple[int, int]] = {}  # By first column: the last row, and the width.
        for number, row in enumerate(group.find_all("tr", recursive=False)):
            column = 0
            for cell in [*row.find_all(["td", "th"], recursive=False), None]:
                while column in spans and spans[column][0] >= number:
                    if (room := room - 1) < 0:
                        raise ToolError("the page's tables are too large to convert: fetch it with raw=true")
                    filler = page.new_tag("td", colspan=str(spans[column][1]), string="(as above)")
                    cell.insert_before(filler) if cell else row.append(filler)
                    column += spans[column][1]
                if cell:
                    spans[column] = number + _span(cell, "rowspan") - 1, _span(cell, "colspan")
                    column += spans[column][1]


def _span(cell: Tag, attribute: str) -> int:
    given = re.match(r"[1-9][0-9]{0,4}", str(cell.get(attribute)))
    return int(given[0]) if given else 1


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

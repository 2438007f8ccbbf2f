"""React sends a slow part of a page later, hidden, with a script that moves it into place. This moves it."""

import re

from bs4 import BeautifulSoup, Comment, Tag
from bs4.element import PageElement

_PART = re.compile(r"S:[0-9a-f]+$")
# $RC and $RR name the place and then the part. $RS names the part first.
_MOVE = re.compile(r'\$R([CRS])\("([^"]{1,200})","([^"]{1,200})"')


def place_streamed_parts(page: BeautifulSoup) -> None:
    parts = {str(part["id"]): part for part in page.find_all(id=_PART)}
    if not parts:
        return
    places = {str(place["id"]): place for place in page.select("template[id]")}
    for script in page.select("script"):
        for kind, first, second in _MOVE.findall(script.string or ""):
            part, place = (first, second) if kind == "S" else (second, first)
            if part in parts and place in places:
                if kind != "S":
                    _remove_placeholder(places[place])
                _move(parts.pop(part), places.pop(place))
    for unplaced in parts.values():
        del unplaced["hidden"]


def _move(part: Tag, place: Tag) -> None:
    if place.parent and not any(above is part for above in place.parents):
        place.replace_with(part)
        part.unwrap()


def _remove_placeholder(place: Tag) -> None:
    """It reaches to the comment that closes its boundary, and may hold other boundaries."""
    depth = 1
    placeholder: list[PageElement] = []
    for node in place.next_siblings:
        if isinstance(node, Comment):
            depth += node.startswith("$") - (node == "/$")
        if not depth:
            for each in placeholder:
                each.extract()
            return
        placeholder.append(node)

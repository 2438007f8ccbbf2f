"""HTML as a tree, so that no text can be taken for markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element


def tag(name: str, content: str | Iterable[Element] = (), kind: str = "", **attributes: str) -> Element:
    element = Element(name, attributes | ({"class": kind} if kind else {}))
    if isinstance(content, str):
        element.text = content
    else:
        element.extend(content)
    return element

"""Lists are filtered and cut into pages on the server, so that a browser never gets thousands of rows."""

from dataclasses import dataclass
from math import ceil
from typing import Generic, TypeVar
from urllib.parse import urlencode

from flower.views import BaseHandler

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    number: int
    last: int
    skipped: int
    total: int


class ListPage(BaseHandler):  # type: ignore[misc]
    """Its template gets `filters`, and `link`, which gives this page's address with some of them changed."""

    filter_names: tuple[str, ...] = ()
    page_size = 50

    @property
    def filters(self) -> dict[str, str]:
        given = {name: self.get_argument(name, "", strip=False, escape=False) for name in self.filter_names}
        return {name: value for name, value in given.items() if value}

    def page_of(self, items: list[T], default: int = 1) -> Page[T]:
        last = ceil(len(items) / self.page_size)
        number = max(1, min(self.get_argument("page", default, type=int), last))
        skipped = (number - 1) * self.page_size
        return Page(items[skipped : skipped + self.page_size], number, last, skipped, len(items))

    def show(self, template: str, **values: object) -> None:
        filters = self.filters

        def link(**changes: object) -> str:
            return f"?{urlencode({name: value for name, value in (filters | changes).items() if value})}"

        self.set_header("Cache-Control", "no-store")
        self.render(template, filters=filters, link=link, **values)

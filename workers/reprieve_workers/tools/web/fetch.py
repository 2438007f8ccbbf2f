"""A tool that fetches a web page as text."""

import asyncio
import re
from typing import TYPE_CHECKING, Annotated, TypedDict

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext, DependencyError, ToolError
from reprieve_workers.tools.authoring.function_tool import built_in
from reprieve_workers.tools.common.pages import Offset, page_chars, show, show_page

# httpx2 and the HTML libraries are imported on first use, so that runners start quickly.
if TYPE_CHECKING:
    from reprieve_workers.tools.web.download import Download

HTML_TYPES = ("text/html", "application/xhtml+xml")
TEXT_SUFFIXES = ("json", "xml", "javascript", "yaml", "toml")
# The bytes by which a browser tells binary data from text, and how many it looks at. PDF may start with none.
BINARY, SNIFFED_BYTES = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]|\A%PDF-|\A\Z"), 1445


class Fetched(TypedDict):
    url: str
    status: int
    complete: bool


@built_in(read_only=True, open_world=True, files=False, key="url", key_kind="host")
async def web_fetch(
    context: BuiltInContext,
    url: str,
    raw: Annotated[bool, Field(description="Show HTML as it is, not as Markdown.")] = False,
    timeout: Annotated[float, Field(gt=0, description="Seconds for the whole transfer.")] = 180,
    offset: Offset = 0,
) -> Fetched:
    """Fetch an http(s) URL and show it as text. A long one comes in pages. JavaScript is not run."""
    from reprieve_workers.tools.web.download import download

    settings = context.settings.web
    try:
        async with asyncio.timeout(timeout):
            fetched = await download(url, settings)
    except TimeoutError:
        raise DependencyError(f"{url} did not arrive in full within {timeout:g} s") from None

    response, text = fetched.response, _as_text(fetched, raw)
    if text is not None:
        page = show_page(text.encode(errors="replace"), offset, page_chars(context))
        if not fetched.body:
            show("", "The answer is empty.")
        if fetched.cut:
            note = f"Incomplete: the download was cut at {settings.max_size:,} bytes (web.max_size)."
            show("" if page.more or page.text.endswith("\n") else "\n", note)
    if not response.is_success:
        raise ToolError(f"{fetched.url} answered {response.status_code} {response.reason_phrase}".rstrip())
    if text is None:
        kind = response.headers["content-type"]
        raise ToolError(f"{fetched.url} is {kind}, not text: to use it, save it with a command such as curl")
    return {"url": fetched.url, "status": response.status_code, "complete": not fetched.cut}


def _as_text(fetched: "Download", raw: bool) -> str | None:
    from w3lib.encoding import html_to_unicode, http_content_type_encoding

    content_type = fetched.response.headers.get("content-type") or "text/plain"
    media_type = re.split("[;,]", content_type)[0].strip().lower()
    is_called_text = media_type.startswith("text/") or media_type.endswith(TEXT_SUFFIXES)
    if not is_called_text and BINARY.search(fetched.body[:SNIFFED_BYTES]):
        return None
    # Only markup declares its own encoding. Other text may merely quote such a declaration.
    if not (media_type.endswith(("html", "xml")) or http_content_type_encoding(content_type)):
        content_type = "text/plain; charset=utf-8"
    _, text = html_to_unicode(content_type, fetched.body, url=fetched.url)
    if media_type in HTML_TYPES and text and not raw:
        from reprieve_workers.tools.web.html_text import to_markdown

        return to_markdown(text, fetched.url)
    return text

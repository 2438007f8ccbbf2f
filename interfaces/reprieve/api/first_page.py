"""The page at the server's own address."""

import base64
import hashlib
import re
from importlib.resources import files

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

router = APIRouter()

_PAGE = files(__package__).joinpath("first_page.html").read_text("utf-8")


def _digest_of(element: str) -> str:
    [text] = re.findall(f"<{element}>(.*?)</{element}>", _PAGE, re.DOTALL)
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# A token is typed into it, so it may talk only to this server, and no other site may frame it.
_POLICY = (
    f"default-src 'none'; script-src {_digest_of('script')}; style-src {_digest_of('style')}; "
    "img-src data:; connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
)


@router.get("/", include_in_schema=False)
async def first_page() -> HTMLResponse:
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})

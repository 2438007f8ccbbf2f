"""`reprieve serve`."""

import logging
from importlib.util import find_spec
from typing import Annotated

import typer
import uvloop

from reprieve_scheduler.errors import UsageError, missing_extra

app = typer.Typer()


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8770,
    address: Annotated[str, typer.Option()] = "127.0.0.1",
) -> None:
    """Serve the HTTP API. Needs a bearer token: REPRIEVE_API_TOKENS, or a tenant's."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UsageError(missing_extra("the HTTP API", "api"))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    from reprieve.api import server

    uvloop.run(server.serve(address, port))

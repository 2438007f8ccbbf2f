"""Stops a server at its start if its workspace would not do. Later, only the model would hear of it."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from reprieve.client.async_client import AsyncClient
from reprieve.client.internals import catalog_of
from reprieve_scheduler.dispatch.offers import MergedCatalog
from reprieve_scheduler.dispatch.tenancy import (
    require_fit_for_sandbox,
    require_open_to_token,
    require_sandbox_if_set,
)
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.unread import READ_BY_CLIENTS, report_unread, unread_files

log = logging.getLogger("reprieve.mcp")


async def check_workspace(
    client: AsyncClient, workspace: str, unread: Sequence[Path] = (), *, over_http: bool = False
) -> None:
    """`unread` are settings files that were passed over, beside those around the two folders."""
    catalog, settings = await catalog_of(client, fresh=True), Settings()
    report = partial(report_unread, settings=settings, sandboxed=not catalog.lacks_sandbox())
    report([*unread, *(file for file in unread_files(Path(workspace)) if file.parent == Path(workspace))])
    # The rest of a file further up is for workers, which may well have started there.
    report([*unread_files(Path(workspace)), *unread_files(Path.cwd())], keys=READ_BY_CLIENTS)
    require_sandbox_if_set(catalog, settings)
    if over_http and not settings.mcp_tokens:
        return  # Each tenant has a folder of its own to fall back on.
    try:
        if over_http and not settings.tenant:
            require_open_to_token(catalog, workspace)
        require_fit_for_sandbox(catalog, settings, workspace)
        _require_within_roots(catalog, workspace)
    except UsageError as error:
        if not (over_http and any(tenant.tokens for tenant in settings.tenants.values())):
            raise UsageError(f"--workspace: {error}") from None
        log.warning("only tenants' tokens will work, and mcp_tokens need another --workspace: %s", error)


def _require_within_roots(catalog: MergedCatalog, workspace: str) -> None:
    offers, readings = catalog.running_commands(), (workspace, os.path.realpath(workspace))
    if offers and not any(offer.accepts(each, None) for offer in offers for each in readings):
        raise UsageError(
            f"{workspace} is outside the worker's workspace_roots "
            f"({', '.join(offers[0].roots)}): use a folder inside, or add it to them"
        )

"""A client's checks of a run's tenant and workspace. They give a quick answer; workers check every call."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from reprieve_policies.limits.off_limits import holds, unfit
from reprieve_policies.limits.tenants import TenantRule, closed_to_token
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.dispatch.dispatcher import Dispatcher
from reprieve_scheduler.dispatch.offers import MergedCatalog
from reprieve_scheduler.errors import SettingsError, Unreachable, UsageError, did_you_mean
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.tenants import check_name
from reprieve_scheduler.settings.unread import READ_BY_CLIENTS, report_unread, settings_files, unread_files

_LONGEST_PATH = 4096


async def rule_of(dispatcher: Dispatcher, tenant: str, *, trusted: bool) -> TenantRule:
    """Only a trusted caller learns the names of other tenants."""
    catalog = await dispatcher.catalog(fresh=True)
    known = catalog.rules.tenant_rules
    if isinstance(tenant, str) and tenant in known:
        # Without a worker these are our own settings, whose paths start from our folder and not from its.
        return known[tenant] if catalog.version else TenantRule()
    if catalog.version or known:
        advice = did_you_mean(str(tenant), known) if trusted else ""
        raise UsageError(
            f"there is no tenant {str(tenant)[:100]!r}{advice}: workers need a [tenants.NAME] table for each"
        )
    try:
        check_name(tenant)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return TenantRule()  # No worker has said what exists. The one that takes a call checks it.


async def workspace_for(
    connection: Connection, given: str | os.PathLike[str], tenant: str | None, *, trusted: bool, local: bool
) -> str:
    """The absolute path of a new run's workspace, or an error if the caller may not work there.

    `trusted` is false for the holder of a token, and `local` is true if the stack is this program's own.
    """
    if len(os.fspath(given)) > _LONGEST_PATH:  # Following a path's links takes time by its length squared.
        raise UsageError(f"workspace is over {_LONGEST_PATH:,} characters: use a shorter one")
    settings, start = connection.settings, ""
    rule = await rule_of(connection.dispatcher, tenant, trusted=trusted) if tenant else None
    is_checked = local or not trusted or settings.sandbox.enabled
    catalog = await connection.dispatcher.catalog(fresh=is_checked and not rule)
    if rule and not trusted:
        # The server's current folder means nothing to the holder of a token.
        if not (catalog.version or Path(given).is_absolute()):
            raise Unreachable("no worker has started yet to say where this tenant's folder is: try again")
        start = rule.workspace_roots[0] if rule.workspace_roots else ""
    folder = os.path.normpath(Path(start, given).absolute())
    if tenant and rule and not any(map(rule.has_workspace, _readings(folder))):
        raise UsageError(rule.outside_roots(tenant, folder))
    if not (trusted or tenant):
        require_open_to_token(catalog, folder)
    require_sandbox_if_set(catalog, settings)
    if local or not trusted:
        _require_fit_for_sandbox(catalog, settings, folder)
    if local:
        report_unread(unread_files(Path(_readings(folder)[-1])), settings, sandboxed=settings.sandbox.enabled)
    return folder


async def is_for_token(connection: Connection, folder: str, tenant: str | None) -> bool:
    """Whether workers have said that they would work there for the holder of a token."""
    catalog = await connection.dispatcher.catalog(fresh=True)
    if not any(offer.accepts(folder, tenant) for offer in catalog.running_commands()):
        return False
    return bool(tenant) or not why_closed_to_token(catalog, folder)


def check_served_folder(
    catalog: MergedCatalog, settings: Settings, folder: str, unread: Sequence[Path], for_token: bool
) -> None:
    """For a server that starts its callers' runs there. `unread` are other settings files, passed over."""
    report, around = partial(report_unread, settings=settings), unread_files(Path(folder))
    sandboxed = not catalog.lacks_sandbox()
    report([*unread, *(file for file in around if file.parent == Path(folder))], sandboxed=sandboxed)
    # The rest of a file further up is for workers, which may well have started there.
    report([*around, *unread_files(Path.cwd())], sandboxed=sandboxed, keys=READ_BY_CLIENTS)
    require_sandbox_if_set(catalog, settings)
    if for_token:
        require_open_to_token(catalog, folder)
    _require_fit_for_sandbox(catalog, settings, folder)
    offers = catalog.running_commands()
    if offers and not any(offer.accepts(each, None) for offer in offers for each in _readings(folder)):
        raise UsageError(
            f"{folder} is outside the worker's workspace_roots "
            f"({', '.join(offers[0].roots)}): use a folder inside, or add it to them"
        )


def require_open_to_token(catalog: MergedCatalog, folder: str) -> None:
    if problem := why_closed_to_token(catalog, folder):
        raise UsageError(problem)


def why_closed_to_token(catalog: MergedCatalog, folder: str) -> str | None:
    """To a token that has no tenant."""
    if catalog.version and (tenants := catalog.rules.tenant_rules.values()):
        for reading in _readings(folder):
            if problem := closed_to_token(tenants, folder, reading):
                return problem
    return None


def require_sandbox_if_set(catalog: MergedCatalog, settings: Settings) -> None:
    """Only a worker's own settings confine commands, and whoever turned it on here may not know that."""
    is_set = settings.sandbox.enabled and "enabled" in settings.sandbox.model_fields_set
    if is_set and catalog.lacks_sandbox():
        raise SettingsError(
            "sandbox.enabled is set here, but the workers have other settings, and run commands without a "
            "sandbox: set it for them and restart them, or take it out here"
        )


def _require_fit_for_sandbox(catalog: MergedCatalog, settings: Settings, folder: str) -> None:
    """Raises UsageError if every sandbox would refuse the folder, or if it holds this program's settings."""
    sandboxes = [offer.off_limits for offer in catalog.running_commands()]
    real = Path(_readings(folder)[-1])
    problems = [each and each.objection(real) for each in sandboxes]
    if any(sandboxes):
        hidden = set.intersection(*(set(each.hidden) for each in sandboxes if each))
        require_apart_from_settings(settings, folder, hidden)
    if problems and all(problems):
        raise UsageError(unfit(folder, str(problems[0]), bool(catalog.rules.tenant_rules)))


def require_apart_from_settings(settings: Settings, folder: str, hidden: Collection[Path] = ()) -> None:
    """`hidden` are the files that every sandbox keeps commands from."""
    for file in settings_files(Path.cwd()):
        if any(
            each.is_relative_to(_readings(folder)[-1]) for each in {file, file.resolve()}.difference(hidden)
        ):
            raise UsageError(unfit(folder, holds("Reprieve's settings", file), bool(settings.tenants)))


def _readings(folder: str) -> list[str]:
    """As it is written, and with its links followed here. Only a worker knows where they lead for it."""
    with suppress(ValueError):
        return [folder, os.path.realpath(folder)]
    return [folder]

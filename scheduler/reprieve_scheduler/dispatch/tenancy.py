"""A client's checks of a new run's tenant. They give a quick answer; workers check every call again."""

import os
from contextlib import suppress

from reprieve_policies.limits.tenants import TenantRule
from reprieve_scheduler.dispatch.dispatcher import Dispatcher
from reprieve_scheduler.errors import UsageError, did_you_mean
from reprieve_scheduler.settings.tenants import check_name


async def rule_of(dispatcher: Dispatcher, tenant: str, *, trusted: bool) -> TenantRule:
    """Only a trusted caller learns the names of other tenants."""
    catalog = await dispatcher.catalog(fresh=True)
    known = catalog.rules.tenant_rules
    if isinstance(tenant, str) and tenant in known:
        return known[tenant]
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


def require_workspace(tenant: str, rule: TenantRule, folder: str) -> None:
    # Only a worker knows where a link leads for it, so either reading of the path will do here.
    with suppress(ValueError):
        if rule.has_workspace(folder) or rule.has_workspace(os.path.realpath(folder)):
            return
    raise UsageError(rule.outside_roots(tenant, folder))

"""Checks what a run is asked to start with, and starts it."""

from collections.abc import Mapping

from reprieve_policies.limits.budget import Budget
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.connection import Connection
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.messages import StartedRun
from reprieve_scheduler.ledger.records import NewRun, OwnedRecord, RunIdentity, RunRules

_LARGEST_ENV = 2 * 2**20  # By default Linux starts no program with more.
_LONGEST_NAME = 4096


def check_start(budget: Budget | None, env: Mapping[str, str] | None = None, workspace: str = "") -> None:
    if "\0" in workspace:
        raise UsageError("workspace holds a NUL character, which no folder's name can")
    if not isinstance(budget, Budget | None):
        raise UsageError(f'budget must be a Budget, such as Budget(wall="5m"), not {budget!r}')
    for name, value in (env or {}).items():
        if (
            not (isinstance(name, str) and isinstance(value, str))
            or not name
            or "=" in name
            or "\0" in name + value
        ):
            raise UsageError(f"env {name!r}: names and values must be text without NUL, and names without =")
    if env and (size := len(to_json(dict(env)))) > _LARGEST_ENV:
        raise UsageError(
            f"env is {size:,} bytes, over the limit of {_LARGEST_ENV:,}: put large values in files"
        )


async def start_run(
    connection: Connection,
    identity: RunIdentity,
    budget: Budget | None,
    env: Mapping[str, str] | None = None,
    inherit_shell: bool = False,
    *,
    abandon_after: float | None = None,
    nonce: str | None = None,
    owned: OwnedRecord | None = None,
) -> StartedRun:
    """A request that is repeated with its `nonce` gets the same run."""
    check_start(budget, env, identity.workspace)
    for field in ("workspace", "agent", "name"):
        if len(str(getattr(identity, field))) > _LONGEST_NAME:
            raise UsageError(f"{field} is over {_LONGEST_NAME:,} characters: use a shorter one")
    catalog, settings = await connection.dispatcher.catalog(), connection.settings
    own = settings.model_fields_set  # A client's own lifetimes outrank those that workers publish.
    longest = (settings if "abandon_after" in own else catalog.rules).abandon_after
    if abandon_after and abandon_after > longest and not identity.parent:
        raise UsageError(f"abandon_after may be at most this server's own, which is {longest:.10g} s")
    id = await connection.ledger.reserve_id(nonce) if nonce else ids.new_id()
    rules = RunRules(
        **vars(catalog.enforced),
        abandon_after=min(abandon_after or longest, longest),
        retention=(settings if "retention" in own else catalog.rules).retention,
    )
    return await connection.ledger.start_run(
        NewRun(**vars(identity), id=id, rules=rules),
        budget or Budget(),
        env or {},
        inherit_env=env is None and bool(identity.parent or identity.resumes),
        inherit_shell=inherit_shell,
        owned=owned,
    )

"""Gives a call its limits and hands it to the ledger."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from reprieve_policies.limits.gates import gates_for
from reprieve_policies.limits.latency_keys import latency_key
from reprieve_policies.limits.plan import plan_limits
from reprieve_policies.limits.program_calls import EXEC, is_for_programs
from reprieve_policies.limits.rules import CallOverrides
from reprieve_policies.limits.tenants import TenantRule
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.arguments import BadArguments, encode_arguments
from reprieve_scheduler.dispatch.latency import LatencyStore, Learned
from reprieve_scheduler.dispatch.offers import MergedCatalog, Route, read_catalog
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.dispatch.trace_context import callers_context
from reprieve_scheduler.encoding import to_json
from reprieve_scheduler.ledger.messages import Queued
from reprieve_scheduler.ledger.records import NewCall, View
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.masking import NO_SECRETS, Masker
from reprieve_scheduler.settings.credentials import credentials
from reprieve_scheduler.settings.model import Settings

_LONGEST_LABEL = 100
_LONGEST_NAME = 200
# A call without a soft limit of its own may get one as short as 2 s.
_SUBMIT_WITHIN = 2.5
_PAST_SOFT = 0.5
_NO_TENANT = TenantRule()


@dataclass(slots=True)
class Request:
    run: str
    workspace: str
    workspace_hash: str
    pinned: bool
    id: str
    call_id: str
    tool: str
    args: Mapping[str, Any]
    overrides: CallOverrides
    background: bool
    until: bool = False
    """It is meant to go on as a job once it has printed something, as a server does."""
    tenant: str | None = None
    caller: str | None = None
    by_model: bool = False
    by_token: bool = False


class Dispatcher:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self._settings, self._own_rules = settings, settings.rules()
        self.masker = NO_SECRETS
        self._catalog: MergedCatalog | None = None
        self.latency = LatencyStore()

    async def catalog(self, *, fresh: bool = False) -> MergedCatalog:
        return await self._read_catalog(self._ledger) if fresh or not self._catalog else self._catalog

    async def submit(self, request: Request) -> View | Queued:
        soft = request.overrides.soft
        ledger = self._ledger.with_timeout(
            min(self._ledger.timeout, soft + _PAST_SOFT if soft else _SUBMIT_WITHIN)
        )
        catalog = self._catalog or await self._read_catalog(ledger)
        while not (answer := await self._submit(ledger, request, catalog)):
            catalog = await self._read_catalog(ledger)
        return answer

    async def _read_catalog(self, ledger: Ledger) -> MergedCatalog:
        latest = await read_catalog(ledger, self._own_rules, self._catalog)
        if not self._catalog or latest.version != self._catalog.version:
            self._catalog, self.masker = latest, Masker(credentials(self._settings, latest.rules))
            ledger.replicas.published = latest.rules.redis_replicas
        return self._catalog

    async def _submit(self, ledger: Ledger, request: Request, catalog: MergedCatalog) -> View | Queued | None:
        tool, rules, given = request.tool[:_LONGEST_NAME], catalog.rules, request.overrides
        spec, rule = catalog.tools.get(tool) or ToolSpec(name=tool), catalog.rule_for(tool)
        encoded, args, refusal = b"{}", {}, None
        route = Route(catalog.category_of(tool))
        try:
            if request.by_model and is_for_programs(tool):
                raise BadArguments(f"there is no tool {tool!r}")
            encoded = encode_arguments(request.args, rules, request.by_model)
            args = from_json(encoded)
            route = catalog.route(tool, args, request.workspace, request.tenant)
        except BadArguments as error:
            refusal = str(error)
        # The tool gets `encoded`. Whatever outlasts the call is made of `args`.
        args = as_shown(tool, self.masker.data(args))
        refusal = refusal and self.masker.clipped(refusal)
        audited = None
        if rules.audit:
            from reprieve_scheduler.dispatch.audit import audited_arguments

            audited = audited_arguments(args)

        category, policy, key = route.category, catalog.policy_for(tool), ""
        if spec.key_argument:
            key = latency_key(spec.key_kind, args.get(spec.key_argument, ""), compound=policy == "activity")
        learned = (
            Learned()
            if refusal
            else await self.latency.learned(ledger, policy, tool, key, request.workspace_hash, request.tenant)
        )
        plan = plan_limits(
            policy,
            rules.categories[category],
            learned.baseline,
            tool=rule,
            call=given,
            key=key,
            background=request.background or request.until,
        )
        call = NewCall(
            id=request.id,
            call_id=request.call_id,
            caller=request.caller,
            tool=tool,
            category=category,
            key=key or None,
            label=label_of(args, spec.key_argument),
            fingerprint=ids.fingerprint(tool, encoded),
            dependency=_dependency(spec, key),
            affinity=spec.affinity
            or ("shell" if request.pinned and (tool == "shell" or is_for_programs(tool)) else None),
            schema=route.schema,
            unfit=route.unfit,
            anywhere=rule.files is False or None,
            gates=gates_for(rules, tool, request.tenant),
            interactive=(tool == "shell" and True in (args.get("interactive"), args.get("tty"))) or None,
            by_model=request.by_model or None,
            idempotent=rule.idempotent or None,
            memory=rule.memory,
            trace=callers_context() if rules.traces else None,
            soft=plan.soft,
            hard=plan.hard,
            idle=plan.idle,
            on_soft="kill" if plan.on_soft == "kill" else None,
            own_soft=bool(given.soft or given.on_soft == "kill") or None,
            own_hard=bool(given.hard) or None,
            default_hard=not (given.hard or rule.hard) or None,
            own_idle=bool(given.idle) or None,
            by_token=request.by_token or None,
            reason=plan.reason,
            usual=plan.usual,
            outlier_after=plan.outlier_after,
            early=plan.early,
            # A silence or a loop that outlasts the soft limit would be sat through for nothing.
            usual_silence=learned.silence if 0 < learned.silence < plan.soft else None,
            usual_loop=learned.loop if 0 < learned.loop < plan.soft else None,
        )
        return await ledger.submit(
            request.run,
            call,
            b"{}" if refusal else encoded,
            rules=catalog.enforced,
            catalog=catalog.version,
            refusal=refusal,
            max_soft=given.max_soft,
            background=request.background,
            low=rules.tenant_rules.get(request.tenant or "", _NO_TENANT).priority == "low",
            audited=audited,
        )


def _dependency(spec: ToolSpec, key: str) -> str:
    """One hanging program or host must not open the breaker for every other."""
    if spec.dependency or not key:
        return spec.dependency or spec.name
    return key if spec.key_kind == "host" else f"{spec.name}:{key}"


def as_shown(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """For labels and the audit trail. A program's bytes are left out, as no secret is found in base64."""
    if not is_for_programs(tool):
        return args
    shown = {
        name: {"size": value.get("size")} if isinstance(value, dict) and "base64" in value else value
        for name, value in args.items()
    }
    if tool == EXEC and isinstance(command := args.get("command"), list):
        shown["command"] = shlex.join(map(str, command))
    return shown


def label_of(args: dict[str, Any], key_argument: str | None) -> str:
    subject = args.get(key_argument or "") or to_json(args)[: 4 * _LONGEST_LABEL].decode(errors="ignore")
    text = " ".join(str(subject)[: 4 * _LONGEST_LABEL].split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"

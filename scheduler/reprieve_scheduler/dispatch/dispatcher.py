"""Gives a call its limits and hands it to the ledger."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from reprieve_policies.limits.latency_keys import latency_key
from reprieve_policies.limits.plan import Plan, plan_limits
from reprieve_policies.limits.rules import CallOverrides, Rules
from reprieve_scheduler import ids
from reprieve_scheduler.dispatch.arguments import ArgumentChecker, BadArguments, encode_arguments
from reprieve_scheduler.dispatch.catalog import Catalog, read_catalog
from reprieve_scheduler.dispatch.latency import LatencyStore
from reprieve_scheduler.dispatch.toolspec import ToolSpec
from reprieve_scheduler.ledger.store import Ledger, present
from reprieve_scheduler.results.outcome import View

_LONGEST_LABEL = 100
_LONGEST_NAME = 200
# A call without a soft limit of its own may get one as short as 2 s.
_SUBMIT_PATIENCE = 2.5
_PAST_SOFT = 0.5


@dataclass(frozen=True, slots=True)
class Request:
    run: str
    place: str
    pinned: bool
    id: str
    call_id: str
    tool: str
    args: Mapping[str, Any]
    overrides: CallOverrides
    background: bool


class Dispatcher:
    def __init__(self, ledger: Ledger, own_rules: Rules) -> None:
        self._ledger = ledger
        self._own_rules = own_rules
        self._catalog: Catalog | None = None
        self._checkers: dict[str, ArgumentChecker] = {}
        self.latency = LatencyStore(ledger)

    async def catalog(self, *, fresh: bool = False, patience: float | None = None) -> Catalog:
        if fresh or not self._catalog:
            latest = await read_catalog(self._ledger, self._own_rules, patience)
            if not self._catalog or latest.version != self._catalog.version:
                self._catalog, self._checkers = latest, {}
        return self._catalog

    async def submit(self, request: Request) -> View:
        """A view of the call, or just {"soft": seconds} if it is now queued in the foreground."""
        soft = request.overrides.soft
        patience = min(self._ledger.timeout, soft + _PAST_SOFT if soft else _SUBMIT_PATIENCE)
        catalog = await self.catalog(patience=patience)
        while "stale" in (answer := await self._submit(request, catalog, patience)):
            catalog = await self.catalog(fresh=True, patience=patience)
        return answer

    async def _submit(self, request: Request, catalog: Catalog, patience: float) -> View:
        tool, rules = request.tool[:_LONGEST_NAME], catalog.rules
        spec, rule = catalog.tools.get(tool) or ToolSpec(name=tool), catalog.rule_for(tool)
        encoded, args, refusal = b"{}", {}, None
        try:
            encoded = encode_arguments(request.args, rules)
            args = json.loads(encoded)
            self._check(catalog, spec, args)
        except BadArguments as error:
            refusal = str(error)

        key = latency_key(spec.key_kind, args.get(spec.key_argument, "")) if spec.key_argument else ""
        baseline = None
        if not refusal:
            baseline = await self.latency.baseline(rules.policy, tool, key, request.place, patience)
        category = catalog.category_of(tool)
        plan = plan_limits(
            rules.policy,
            rules.categories[category],
            baseline,
            tool=rule,
            call=request.overrides,
            key=key,
            background=request.background,
        )
        if (most := request.overrides.max_soft) and most < plan.soft:
            plan = _promoted_by(plan, most)
        call = present(
            id=request.id,
            call_id=request.call_id,
            tool=tool,
            category=category,
            key=key or None,
            label=_label(
                args.get(spec.key_argument or "") or encoded[: 4 * _LONGEST_LABEL].decode(errors="ignore")
            ),
            fingerprint=ids.fingerprint(tool, encoded),
            dependency=_dependency(spec, key),
            affinity=spec.affinity or ("shell" if request.pinned and tool == "shell" else None),
            interactive=(tool == "shell" and args.get("interactive") is True) or None,
            idempotent=rule.idempotent or None,
            memory=rule.memory,
            soft=plan.soft,
            hard=plan.hard,
            idle=plan.idle,
            on_soft="kill" if plan.on_soft == "kill" else None,
            reason=plan.reason,
            usual=plan.usual,
            outlier_after=plan.outlier_after,
        )
        answer: View = await self._ledger.apply(
            "submit",
            b"{}" if refusal else encoded,
            catalog.guards_json,
            run=request.run,
            call=call,
            catalog=catalog.version,
            refusal=refusal,
            background=request.background,
            patience=patience,
        )
        return answer

    def _check(self, catalog: Catalog, spec: ToolSpec, args: dict[str, Any]) -> None:
        if not catalog.version:
            return  # No worker has said what exists. The one that takes the call will check it.
        if problem := catalog.why_not(spec.name):
            raise BadArguments(problem)
        if spec.name not in self._checkers:
            self._checkers[spec.name] = ArgumentChecker(spec)
        self._checkers[spec.name].check(args)


def _promoted_by(plan: Plan, most: float) -> Plan:
    """A caller that cannot wait must not shorten a limit that kills, so that one becomes the hard limit."""
    hard = min(plan.soft, plan.hard or plan.soft) if plan.on_soft == "kill" else plan.hard
    return replace(
        plan, soft=most, hard=hard, on_soft="promote", reason=f"{plan.reason}; soft cut to max_soft"
    )


def _dependency(spec: ToolSpec, key: str) -> str:
    """One hanging program or host must not open the breaker for every other."""
    if spec.dependency or not key:
        return spec.dependency or spec.name
    return key if spec.key_kind == "host" else f"{spec.name}:{key}"


def _label(subject: object) -> str:
    text = " ".join(str(subject)[: 4 * _LONGEST_LABEL].split())
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"

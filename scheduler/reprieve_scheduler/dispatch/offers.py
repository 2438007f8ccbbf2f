"""What each worker offers, and all the offers together, as a dispatcher sees them."""

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from reprieve_policies.limits.gates import all_gates
from reprieve_policies.limits.off_limits import OffLimits
from reprieve_policies.limits.rules import Rules, ToolRule
from reprieve_scheduler.dispatch.arguments import BadArguments
from reprieve_scheduler.dispatch.catalog import Catalog
from reprieve_scheduler.dispatch.toolspec import ToolInfo, ToolSpec
from reprieve_scheduler.encoding import parse, to_json
from reprieve_scheduler.ledger.keys import FIELDS
from reprieve_scheduler.ledger.records import Manifest
from reprieve_scheduler.ledger.store import Ledger


@dataclass(frozen=True, eq=False)
class Offer:
    """Workers that are alike make the same one."""

    id: str
    catalog: Catalog
    categories: Collection[str]
    roots: tuple[str, ...]
    ready: bool
    off_limits: OffLimits | None
    """Those of its sandbox."""
    work_folder: str | None = None

    def serves(self, tool: str) -> bool:
        return tool in self.catalog.tools and self.catalog.category_of(tool) in self.categories

    def accepts(self, workspace: str, tenant: str | None) -> bool:
        if self.work_folder and workspace.startswith(f"{self.work_folder}/"):
            return True  # Its worker checks that the run owns it.
        rule = self.catalog.rules.tenant_rules.get(tenant or "")
        if rule and not rule.has_workspace(workspace):
            return False
        return any(PurePath(workspace).is_relative_to(root) for root in self.roots)


@dataclass(frozen=True, slots=True)
class Route:
    category: str
    schema: str | None = None
    unfit: dict[str, bool] | None = None


@dataclass
class MergedCatalog(Catalog):
    offers: list[Offer] = field(default_factory=list)
    """The best first: those with a ready worker, and then the newest."""
    leaving: set[str] = field(default_factory=set)
    """Tools that only draining or departed workers have. A call waits in case one comes back."""
    _sources: dict[str, list[Offer]] = field(default_factory=dict)

    def listing(self, tenant: str | None = None) -> list[ToolInfo]:
        return [tool for tool in super().listing(tenant) if tool.name not in self.leaving]

    def running_commands(self) -> list[Offer]:
        return [offer for offer in self.offers if offer.ready and offer.serves("shell")]

    def lacks_sandbox(self) -> bool:
        """Whether a command might be run without one."""
        return any(not offer.off_limits for offer in self.running_commands())

    def route(self, tool: str, args: dict[str, Any], workspace: str, tenant: str | None = None) -> Route:
        """Raises BadArguments if no worker can take the call, whatever its workspace."""
        category = self.category_of(tool)
        if not self.version:
            return Route(category)  # No worker has said what exists. The one that takes the call checks it.
        if tenant and (problem := self.why_not(tool, tenant)):
            raise BadArguments(problem)
        takers = self._takers(tool, args)
        if tenant and takers:
            takers = [offer for offer in takers if offer.catalog.has_tool(tenant, tool)]
            if not takers:
                raise BadArguments(f"no worker that has {tool} offers it to tenant {tenant}")
        if not takers:
            if problem := self.objection(tool, args):
                raise BadArguments(problem)
            return Route(category, self.schema_of(tool))
        if len({offer.roots for offer in takers}) > 1:
            # Only a worker knows where a link leads for it. So if none seems to accept, any may try.
            views = {workspace, os.path.realpath(workspace)}
            takers = [offer for offer in takers if any(offer.accepts(v, tenant) for v in views)] or takers
        category = _category_among(takers, tool, category)
        unfit = {
            offer.id: True for offer in self.offers if category in offer.categories and offer not in takers
        }
        return Route(category, takers[0].catalog.schema_of(tool), unfit or None)

    def unfit_for(self, tool: str, args: dict[str, Any], workspace: str, tenant: str | None) -> list[str]:
        """For a worker, which has followed the links in `workspace`."""
        return [
            offer.id
            for offer in self.offers
            if not offer.accepts(workspace, tenant)
            or not offer.catalog.has_tool(tenant, tool)
            or offer.catalog.objection(tool, args)
        ]

    def _takers(self, tool: str, args: dict[str, Any]) -> list[Offer]:
        if tool not in self.tools:
            return []
        if tool not in self._sources:
            category = self.category_of(tool)
            self._sources[tool] = [
                offer
                for offer in self.offers
                if not offer.catalog.why_not(tool) and (offer.serves(tool) or category in offer.categories)
            ]
        objections: dict[str, str | None] = {}
        for offer in self._sources[tool]:
            if (schema := offer.catalog.schema_of(tool)) not in objections:
                objections[schema] = offer.catalog.objection(tool, args)
        takers = [offer for offer in self._sources[tool] if not objections[offer.catalog.schema_of(tool)]]
        if objections and not takers:
            raise BadArguments(next(iter(objections.values())))
        return takers


def _category_among(offers: Sequence[Offer], tool: str, ruled: str) -> str:
    """The one in the rules in force, unless the best workers with the tool all listen elsewhere."""
    best = offers[0]
    if any(ruled in offer.categories for offer in offers if offer.ready == best.ready):
        return ruled
    own = best.catalog.category_of(tool)
    return own if own in best.categories else ruled


def _merge(offers: list[Offer], version: str) -> MergedCatalog:
    ruling = offers[0].catalog.rules
    categories, tool_rules = dict(ruling.categories), dict(ruling.tools)
    sources: dict[str, list[Offer]] = {}
    for offer in offers:
        for category in offer.categories:
            if category in offer.catalog.rules.categories:
                categories.setdefault(category, offer.catalog.rules.categories[category])
        for name in filter(offer.serves, offer.catalog.tools):
            sources.setdefault(name, []).append(offer)

    # A category that no worker has served yet has the tools that the others know of, and their calls wait.
    served = {category for offer in offers for category in offer.categories}
    attended = {category for offer in offers if offer.ready for category in offer.categories}
    tools: dict[str, ToolSpec] = {
        name: spec
        for offer in reversed(offers)
        for name, spec in offer.catalog.tools.items()
        if ruling.rule_for(name, spec.rule).category not in served
    }
    leaving, widened = set(), ruling.model_copy(update={"categories": categories})
    for name, having in sources.items():
        having.sort(key=lambda offer: (not offer.ready, bool(offer.catalog.tools[name].unavailable)))
        tools[name] = having[0].catalog.tools[name]
        ruled = widened.rule_for(name, tools[name].rule).category
        category = _category_among(having, name, ruled or "default")
        if category != ruled:
            tool_rules[name] = tool_rules.get(name, ToolRule()).model_copy(update={"category": category})
        if not having[0].ready and (category in attended or (attended and category not in ruling.categories)):
            leaving.add(name)
    tenants = {
        name: rule for each in reversed(offers) for name, rule in each.catalog.rules.tenant_rules.items()
    }
    rules = widened.model_copy(update={"tools": tool_rules, "tenant_rules": tenants})
    return MergedCatalog(rules, tools, version, offers=offers, leaving=leaving)


class _StoredOffer(BaseModel):
    rules: Rules
    tools: list[ToolSpec]
    roots: tuple[str, ...]
    off_limits: OffLimits | None = None
    work_folder: str | None = None


def _offer_from(manifest: Manifest, text: str) -> Offer:
    # A later release with the same format may publish more.
    stored = _StoredOffer.model_validate_json(text, extra="ignore")
    catalog = Catalog(stored.rules, {spec.name: spec for spec in stored.tools})
    return Offer(
        manifest.id,
        catalog,
        manifest.categories,
        stored.roots,
        manifest.ready,
        stored.off_limits,
        stored.work_folder,
    )


async def read_catalog(ledger: Ledger, fallback: Rules, known: MergedCatalog | None = None) -> MergedCatalog:
    stored = await ledger.read_catalog(known.version if known else None)
    if known and stored.get("version") == known.version:
        return known
    if not stored:
        return MergedCatalog(fallback, {})
    manifests = parse(list[Manifest], stored["manifests"].encode())
    return _merge(
        [_offer_from(each, stored[FIELDS["offer"] % each.id]) for each in manifests], stored["version"]
    )


async def publish_offer(
    ledger: Ledger,
    worker: str,
    catalog: Catalog,
    categories: Collection[str],
    roots: Sequence[PurePath],
    off_limits: OffLimits | None = None,
    webhooks: dict[str, str] | None = None,
    work_folder: str | None = None,
) -> str:
    """Returns the offer's id. `webhooks` are the digests of their URLs."""
    tools = [spec for _, spec in sorted(catalog.tools.items())]
    stored = _StoredOffer(
        rules=catalog.rules,
        tools=tools,
        roots=tuple(sorted(map(str, roots))),
        off_limits=off_limits,
        work_folder=work_folder,
    )
    offer = stored.model_dump_json(exclude_none=True).encode()
    id = hashlib.sha256(offer + to_json([sorted(categories), sorted((webhooks or {}).items())])).hexdigest()[
        :12
    ]
    await ledger.publish_offer(
        worker, id, sorted(categories), offer, all_gates(catalog.rules), webhooks or None
    )
    return id

"""What a run's own workspace is made from, and which workers could hold it."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

from reprieve_policies.limits.program_calls import OPEN
from reprieve_scheduler.dispatch.offers import MergedCatalog
from reprieve_scheduler.errors import UsageError, did_you_mean
from reprieve_scheduler.ledger.records import OwnedRecord

Source = Mapping[str, "str | bool | os.PathLike[str] | None"]

_KEYS = ("git", "ref", "snapshot", "empty")
_FORMS = 'give {"git": URL, "ref": REF}, {"snapshot": ID} or {"empty": True}'
_LONGEST = 4096
# As in git, a colon before any slash makes it a URL.
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?P<rest>.*)|[^/]*:.*", re.DOTALL)


def checked_source(source: Source) -> dict[str, str | bool]:
    """As plain data. No message quotes a value, which may hold a login."""
    if not isinstance(source, Mapping):
        raise UsageError(f"source is a dict, not {type(source).__name__}: {_FORMS}")
    for name in source:
        if name not in _KEYS:
            raise UsageError(f"source has an unknown key{did_you_mean(str(name), _KEYS)}: {_FORMS}")
    given = {name: value for name, value in source.items() if value is not None}
    if given == {"empty": True}:
        return {"empty": True}
    if set(given) not in ({"git"}, {"git", "ref"}, {"snapshot"}):
        raise UsageError(f"source must name one thing: {_FORMS}")
    checked: dict[str, str | bool] = {}
    for name, value in given.items():
        text = os.fspath(value).strip() if isinstance(value, str | os.PathLike) else ""
        if not re.fullmatch(rf"[^\x00-\x1f-][^\x00-\x1f]{{0,{_LONGEST - 1}}}", text):
            raise UsageError(
                f"source's {name} must be one line of text, of up to {_LONGEST:,} characters, "
                "that does not start with -"
            )
        checked[name] = text
    return checked


def local_path(git: str) -> str | None:
    if not (url := _URL.fullmatch(git)):
        return git
    return unquote(url["rest"].removeprefix("localhost")) if (url["scheme"] or "").lower() == "file" else None


def without_login(git: str) -> str:
    """Up to the last @, since a password may hold a slash that was not escaped."""
    return git if local_path(git) else re.sub(r"^([\w+.-]+://)?.*@", r"\1", git)


def in_words(source: Mapping[str, str], with_ref: bool = True) -> str:
    if "git" in source:
        return without_login(source["git"]) + (f" at {source['ref']}" if with_ref and "ref" in source else "")
    return f"snapshot {source['snapshot']}" if "snapshot" in source else "empty"


def owned_record(catalog: MergedCatalog, source: dict[str, str], tenant: str | None) -> OwnedRecord:
    """For start_run.lua, which chooses the disk."""
    served = {category for offer in catalog.offers if offer.ready for category in offer.categories}
    needed = {
        tool.category for tool in catalog.listing(tenant) if catalog.rule_for(tool.name).files is not False
    }
    fit = [offer for offer in catalog.offers if offer.catalog.has_tool(tenant, OPEN)]
    if path := local_path(source.get("git", "")):
        fit = [offer for offer in fit if offer.accepts(os.path.realpath(path), tenant)] or fit
    first = catalog.category_of(OPEN)
    return OwnedRecord(
        source=source,
        snapshot=source.get("snapshot"),
        categories=[first, *sorted((needed & served) - {first})],
        unfit={offer.id: True for offer in catalog.offers if offer not in fit},
    )

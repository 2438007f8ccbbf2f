"""Tool names and schemas in the form that OpenAI, Anthropic and Gemini all accept.

A provider rejects a whole request over one tool. A schema made here may allow more than the tool's own,
against which each call is still checked.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from reprieve_scheduler.dispatch.toolspec import ToolInfo

Schema = dict[str, Any]

_ACCEPTED_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
_MADE_NAME = re.compile(r".*_[0-9a-f]{6}")
_CHOICES = ("oneOf", "anyOf")
_NOT_AT_THE_TOP = (*_CHOICES, "allOf", "$ref", "enum", "const", "not", "if", "then", "else")


def portable(tool: ToolInfo) -> ToolInfo:
    root, description = tool.parameters, tool.description
    for word in _CHOICES:
        needs = [_flattened(branch, root).get("required") for branch in _listed(root.get(word))]
        if all(needs) and len(ways := dict.fromkeys(" + ".join(each or ()) for each in needs)) > 1:
            description = f"{description}\nGive one of these sets of arguments: {'; '.join(ways)}.".lstrip()
    schema = _plain(_flattened(root, root) | {"type": "object"})
    return replace(tool, name=_portable_name(tool.name), description=description, parameters=schema)


async def own_name(name: str, published: Callable[[], Awaitable[list[ToolInfo]]]) -> str:
    """The name that workers know, for the one that a model was offered."""
    if not _MADE_NAME.fullmatch(name):
        return name
    return next((tool.name for tool in await published() if _portable_name(tool.name) == name), name)


def _portable_name(name: str) -> str:
    """The digest keeps names apart without depending on which other tools there are."""
    if _ACCEPTED_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^\w-]|^(?=\d)|^-", "_", name, flags=re.ASCII)
    return f"{plain[:57]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _flattened(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> Schema:
    """One object, with the arguments of all its branches."""
    if not isinstance(schema, dict):
        return {"properties": {}}
    parts = [_flattened(each, root, followed) for each in _listed(schema.get("allOf"))]
    if isinstance(pointer := schema.get("$ref"), str) and pointer not in followed:
        parts.append(_flattened(_target(pointer, root), root, (*followed, pointer)))
    for word in _CHOICES:
        if branches := [_flattened(each, root, followed) for each in _listed(schema.get(word))]:
            parts.append(_any_of(branches))
    properties, required = dict(schema.get("properties") or {}), _listed(schema.get("required"))
    for part in parts:
        properties |= {name: each for name, each in part["properties"].items() if name not in properties}
        required = [*required, *part.get("required", ())]
    flat = {word: value for word, value in schema.items() if word not in (*_NOT_AT_THE_TOP, "required")}
    return flat | {"properties": properties} | ({"required": _distinct(required)} if required else {})


def _any_of(branches: list[Schema]) -> Schema:
    names = _distinct([name for branch in branches for name in branch["properties"]])
    return {
        "properties": {
            name: _either([each["properties"][name] for each in branches if name in each["properties"]])
            for name in names
        },
        "required": [name for name in names if all(name in each.get("required", ()) for each in branches)],
    }


def _plain(schema: Any) -> Any:
    """Without tuples, `oneOf`, arrays that do not describe their items, or a `required` that is no list."""
    if not isinstance(schema, dict):
        return schema
    plain = dict(schema)
    if isinstance(plain.get("required"), bool):
        del plain["required"]
    if "oneOf" in plain and "anyOf" not in plain:
        plain["anyOf"] = plain.pop("oneOf")
        plain.pop("discriminator", None)
    if places := _listed(plain.pop("prefixItems", None)) or _listed(plain.get("items")):
        rest = plain.get("items")
        plain["items"] = _either([*places, rest] if isinstance(rest, dict) else places)
        if len(_distinct(places)) > 1:
            order = ", ".join(
                str(each.get("type", "value") if isinstance(each, dict) else "value") for each in places
            )
            plain["description"] = f"{plain.get('description', '')} In order: {order}.".lstrip()
    if "array" in (_listed(plain.get("type")) or [plain.get("type")]) and not isinstance(
        plain.get("items"), dict
    ):
        plain["items"] = {}
    for word, value in plain.items():
        if word in ("properties", "$defs", "definitions") and isinstance(value, dict):
            plain[word] = {name: _plain(each) for name, each in value.items()}
        elif word in (*_CHOICES, "allOf"):
            plain[word] = [_plain(each) for each in _listed(value)]
        elif word in ("items", "additionalProperties"):
            plain[word] = _plain(value)
    return plain


def _target(pointer: str, root: Schema) -> Any:
    found: Any = root
    for part in pointer.split("/")[1:]:
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _either(schemas: list[Any]) -> Any:
    first, *others = _distinct(schemas)
    return {"anyOf": [first, *others]} if others else first


def _distinct(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

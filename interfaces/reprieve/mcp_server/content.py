"""Fits a result's content to its client: to the revision that it speaks, and to what a model can read."""

from typing import Any

Block = dict[str, Any]

_FIRST_REVISION_WITH = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def fitted(result: dict[str, Any], revision: str, room: int) -> dict[str, Any]:
    """Clients give an embedded resource to the model as text, so all of them share `room` characters."""
    if "content" not in result:
        return result
    content = []
    for block in result["content"]:
        if revision < _FIRST_REVISION_WITH.get(block["type"], ""):
            block = _in_words(block)
        elif resource := block.get("resource"):
            size = len(resource.get("text") or resource.get("blob") or "")
            if size > room:
                block = _in_place_of(resource, size)
            else:
                room -= size
        content.append(block)
    return result | {"content": content}


def _in_words(block: Block) -> Block:
    if block["type"] == "resource_link":
        return _note(f"A link to {block['name']}: {block['uri']}")
    return _note(f"The {block['mimeType']} is left out: this client's revision of MCP has no audio.")


def _in_place_of(resource: Block, size: int) -> Block:
    if "blob" in resource and resource.get("mimeType") in _PICTURES:
        return {"type": "image", "data": resource["blob"], "mimeType": resource["mimeType"]}
    rest = " Its text is in the output." if "text" in resource else ""
    return _note(f"{resource['uri'][:200]} is not attached: it is {size:,} characters long.{rest}")


def _note(text: str) -> Block:
    return {"type": "text", "text": f"[{text}]"}

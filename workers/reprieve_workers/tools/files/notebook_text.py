"""A Jupyter notebook as text: its cells, and the gist of their outputs."""

import json
from collections.abc import Iterator
from typing import Any

from reprieve_workers.tools.common.pages import COLOURS
from reprieve_workers.tools.common.secrecy import masker

OUTPUT_CHARS = 2000
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = ("text/markdown", "text/plain", "text/latex", "text/html")


def render_notebook(notebook: dict[str, Any]) -> tuple[str, dict[int, str]]:
    """The text, and each image in base64 by the number of the line that stands for it."""
    lines: list[str] = []
    images = {}
    for position, cell in enumerate(notebook["cells"]):
        name = f", id {json.dumps(cell['id'])}" if "id" in cell else ""
        lines.append(f"[cell {position}{name}, {cell.get('cell_type')}]")
        lines += _joined(cell.get("source")).removesuffix("\n").split("\n")
        for text, image in _outputs(cell):
            lines += text.removesuffix("\n").split("\n")
            if image:
                images[len(lines)] = image
    return "".join(f"{line}\n" for line in lines) or "[The notebook has no cells.]\n", images


def _outputs(cell: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    pasted = [{"data": bundle} for bundle in _table(cell.get("attachments")).values()]
    outputs = cell.get("outputs")
    for output in map(_table, (outputs if isinstance(outputs, list) else []) + pasted):
        data = _table(output.get("data"))
        if image := next((kind for kind in _IMAGES if kind in data), None):
            yield f"[output: {image}]", _joined(data[image])
        elif "ename" in output:
            trace = _joined(output.get("traceback"), "\n") or f"{output['ename']}: {output.get('evalue')}"
            yield f"[error]\n{_trimmed(trace)}", None
        else:
            kind = next((kind for kind in _TEXTS if kind in data), None)
            others = ", ".join(each for each in data if each != kind)
            heading = f"[output; raw=true also has {others}]" if others else "[output]"
            yield f"{heading}\n{_trimmed(_joined(data[kind] if kind else output.get('text')))}", None


def _trimmed(text: str) -> str:
    text = masker().text(COLOURS.sub("", text))
    if len(text) <= OUTPUT_CHARS:
        return text
    half, gap = OUTPUT_CHARS // 2, len(text) - OUTPUT_CHARS
    return f"{text[:half]}\n[{gap:,} characters left out; raw=true has them]\n{text[-half:]}"


def _joined(text: object, separator: str = "") -> str:
    """The format allows text to be one string or a list of them."""
    return separator.join(map(str, text)) if isinstance(text, list) else str(text or "")


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}

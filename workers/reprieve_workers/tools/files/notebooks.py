"""A tool that edits Jupyter notebooks cell by cell."""

import json
import re
import secrets
from typing import Annotated, Any, Literal

from pydantic import Field

from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError
from reprieve_workers.tools.authoring.function_tool import built_in
from reprieve_workers.tools.common.pages import show
from reprieve_workers.tools.common.paths import WorkspacePath
from reprieve_workers.tools.files.atomic_writes import change_files

Json = dict[str, Any]
FIRST_MINOR_WITH_IDS = 5


@built_in()
def notebook_edit(
    context: BuiltInContext,
    path: WorkspacePath,
    cell: Annotated[int | str | None, Field(description="A position, from 0, or a cell's id.")] = None,
    source: str | None = None,
    action: Literal["replace", "insert", "delete"] = "replace",
    cell_type: Literal["code", "markdown", "raw"] | None = None,
) -> None:
    """Replace, insert or delete one cell of a Jupyter notebook. Replacing clears the cell's outputs.

    `insert` puts a cell (code by default) before `cell`, or at the end if there is no `cell`.
    """
    if action != "delete" and source is None:
        raise ToolError(f"`source` is needed to {action} a cell")
    if action != "insert" and cell is None:
        raise ToolError(f"`cell` is needed to {action} a cell")
    report = ""

    def change(content: bytes) -> bytes:
        nonlocal report
        notebook = parse_notebook(path, content)
        cells = notebook["cells"]
        position = _position(cells, cell, may_follow_last=action == "insert")
        if action == "insert":
            has_ids = notebook.get("nbformat_minor", 0) >= FIRST_MINOR_WITH_IDS
            new = {"cell_type": "code", **({"id": secrets.token_hex(4)} if has_ids else {}), "metadata": {}}
            cells.insert(position, new)
        if action == "delete":
            del cells[position]
        else:
            _fill(cells[position], source or "", cell_type)
        done = f"{action.capitalize().removesuffix('e')}ed cell {position} of {path}; it has {len(cells)}."
        new_id = cells[position].get("id") if action == "insert" else None
        report = f'{done} The new cell has the id "{new_id}".\n' if new_id else f"{done}\n"
        return _serialise_like(content, notebook)

    unchanged = change_files(context, [(path, change)])
    show(f"Nothing changed in {path}: that cell was like this already.\n" if unchanged else report)


def parse_notebook(path: str, content: bytes) -> Json:
    try:
        notebook: Json = json.loads(content)
    except ValueError as error:
        raise ToolError(f"{path} is not a notebook: its JSON is invalid ({error})") from None
    match notebook:
        case {"nbformat": 4, "cells": list(cells)} if all(isinstance(cell, dict) for cell in cells):
            return notebook
    raise ToolError(f"{path} is not a notebook in format 4, with a list of cells")


def _position(cells: list[Json], cell: int | str | None, may_follow_last: bool) -> int:
    if cell is None:
        return len(cells)
    ids = [each.get("id") for each in cells]
    # An id of digits alone may well arrive as a number.
    if (isinstance(cell, str) or cell > len(cells)) and str(cell) in ids:
        if ids.count(str(cell)) > 1:
            raise ToolError(f"several cells have the id {cell!r}: give the position of one")
        return ids.index(str(cell))
    if isinstance(cell, str) and not cell.isdecimal():
        raise ToolError(f"no cell has the id {cell!r}: read_file shows each cell's position and id")
    if not 0 <= int(cell) < len(cells) + may_follow_last:
        raise ToolError(f"there is no cell {cell}: the notebook has {len(cells)}, counted from 0")
    return int(cell)


def _fill(cell: Json, source: str, cell_type: str | None) -> None:
    if cell_type:
        cell["cell_type"] = cell_type
    if cell.get("cell_type") == "code":
        cell.update(execution_count=None, outputs=[])
        cell.pop("attachments", None)
    else:
        cell.pop("execution_count", None)
        cell.pop("outputs", None)
    cell["source"] = source.splitlines(keepends=True)


def _serialise_like(original: bytes, notebook: Json) -> bytes:
    """In the original's layout, so that a diff shows only the cell that changed."""
    indent = re.match(rb"\{\r?\n([ \t]*)", original)
    text = json.dumps(notebook, indent=indent[1].decode() if indent else None, ensure_ascii=False)
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    # Half a surrogate pair, which outputs can hold, goes back to being a JSON escape.
    return text.encode(errors="backslashreplace") + original[len(original.rstrip()) :]

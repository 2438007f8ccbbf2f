"""Tools that write and edit text files."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError
from reprieve_workers.tools.authoring.function_tool import built_in
from reprieve_workers.tools.common.encodings import first_bad_byte, other_encoding
from reprieve_workers.tools.common.pages import show
from reprieve_workers.tools.common.paths import WorkspacePath, confine
from reprieve_workers.tools.files.atomic_writes import change_files, write_files
from reprieve_workers.tools.files.nearest_match import nearest_match

Old = Annotated[str, Field(min_length=1, description="The exact text to replace, indentation included.")]
ReplaceAll = Annotated[bool, Field(description="Replace every occurrence, instead of requiring just one.")]

MAX_BATCH = 200
BARE_LF = rb"(?<!\r)\n"
LINE_END = rb"(?:\r\n|" + BARE_LF + rb")"


class NewFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: WorkspacePath
    content: str


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str | None = Field(default=None, description="Only if it differs from the call's `path`.")
    old: Old
    new: str
    replace_all: ReplaceAll = False


@built_in()
def write_file(context: BuiltInContext, path: WorkspacePath, content: str) -> None:
    """Create or overwrite a file with exactly this content. Missing directories are created."""
    multi_file_write(context, [NewFile(path=path, content=content)])


@built_in()
def multi_file_write(
    context: BuiltInContext, files: Annotated[list[NewFile], Field(min_length=1, max_length=MAX_BATCH)]
) -> None:
    """Create or overwrite several files. Either all are written or none is."""
    contents: dict[Path, bytes] = {}
    for file in files:
        target = confine(context, file.path)
        if file.path.endswith("/") or target.is_dir():
            raise ToolError(f"{file.path or '.'} names a directory, not a file; nothing was changed")
        if target in contents:
            raise ToolError(f"{file.path} is the same file as an earlier one; nothing was changed")
        contents[target] = file.content.encode()
    write_files(context, contents)
    for file, content in zip(files, contents.values(), strict=True):
        show(f"Wrote {file.path} ({len(content):,} bytes).\n")


@built_in()
def edit_file(
    context: BuiltInContext, path: WorkspacePath, old: Old, new: str, replace_all: ReplaceAll = False
) -> None:
    """Replace `old`, which must occur exactly once in the file, with `new`. Line endings are kept."""
    multi_edit_file(context, [Edit(old=old, new=new, replace_all=replace_all)], path)


@built_in()
def multi_edit_file(
    context: BuiltInContext,
    edits: Annotated[list[Edit], Field(min_length=1, max_length=MAX_BATCH)],
    path: Annotated[str | None, Field(description="The file for edits that name none.")] = None,
) -> None:
    """Apply several edits, like edit_file's, in order, to one or more files. Either all apply or none."""
    replacements = []
    for number, edit in enumerate(edits, 1):
        target = path if edit.path is None else edit.path
        if target is None:
            raise ToolError(f"edit {number} names no file: give `path` in the edit or in the call")
        replacements.append(_Replacement(edit, target, f"edit {number}: " if len(edits) > 1 else ""))
    unchanged = change_files(context, [(each.path, each.apply) for each in replacements])
    show("".join(each.report for each in replacements))
    for target in unchanged:
        if any(each.path == target and each.made_a_change for each in replacements):
            show(f"The edits cancel out, so nothing changed in {target}.\n")


class _Replacement:
    """Works on bytes, so that everything around the match survives whatever its encoding."""

    def __init__(self, edit: Edit, path: str, label: str) -> None:
        self.edit, self.path, self.label = edit, path, label
        self.report, self.made_a_change = "", False
        old = edit.old.encode()
        # Whoever writes a CR in `old` means the line endings literally.
        self.literal = b"\r" in old
        lines = [old] if self.literal else old.split(b"\n")
        self.pattern = re.compile(LINE_END.join(map(re.escape, lines)))

    def apply(self, content: bytes) -> bytes:
        if problem := other_encoding(self.path, content):
            raise self._error(problem)
        if not (self.edit.old + self.edit.new).isascii() and (bad := first_bad_byte(content)) is not None:
            line = content.count(b"\n", 0, bad) + 1
            raise self._error(
                f"{self.path} is not UTF-8 (byte 0x{content[bad]:02X} on line {line}), so characters outside "
                "ASCII cannot be matched or written in it. Keep `old` and `new` to ASCII, or first convert "
                "the file with iconv"
            )
        first = self.pattern.search(content)
        if not first:
            raise self._not_found(content.decode(errors="replace"))
        line = _line_of(first)
        if not self.edit.replace_all and (second := self.pattern.search(content, first.start() + 1)):
            raise self._error(
                f"`old` occurs more than once in {self.path}, first at lines {line} and {_line_of(second)}: "
                "include more of the text around it, or set replace_all"
            )
        edited, count = self.pattern.subn(self._new_text, content)
        places = f"at line {line}" if count == 1 else f"in {count} places, from line {line}"
        self.made_a_change = edited != content
        if self.made_a_change:
            self.report = f"Edited {self.path} {places}.\n"
        else:
            self.report = (
                f"{self.label}Nothing changed in {self.path}: `new` is the same as the text {places}.\n"
            )
        return edited

    def _new_text(self, match: re.Match[bytes]) -> bytes:
        new = self.edit.new.encode()
        if self.literal or b"\n" not in new or not _uses_crlf(match.string, match.start()):
            return new
        return re.sub(BARE_LF, b"\r\n", new)

    def _not_found(self, text: str) -> ToolError:
        problem = f"`old` was not found in {self.path}"
        if near := nearest_match(text, self.edit.old):
            show(f"The nearest text in {self.path}:\n{near.excerpt}")
            return self._error(f"{problem}. {near.difference}")
        return self._error(f"{problem}: read the file and copy the text exactly")

    def _error(self, problem: str) -> ToolError:
        return ToolError(f"{self.label}{problem}; nothing was changed")


def _line_of(match: re.Match[bytes]) -> int:
    return match.string.count(b"\n", 0, match.start()) + 1


def _uses_crlf(content: bytes, position: int) -> bool:
    """Judged by the line at `position`, or by the one before if that is the last and has no ending."""
    end = content.find(b"\n", position)
    if end < 0:
        end = content.rfind(b"\n")
    return end > 0 and content[end - 1 : end] == b"\r"

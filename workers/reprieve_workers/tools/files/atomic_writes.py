"""Replaces the contents of files: all of them, or none."""

import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from reprieve_workers.tools.authoring.context import BuiltInContext, Context, Refusal, ToolError
from reprieve_workers.tools.common.locks import locked, stop_if_cancelled
from reprieve_workers.tools.common.paths import existing_file
from reprieve_workers.tools.files.inodes import restore_inode

MAX_EDITED_BYTES = 64 * 2**20


def write_files(context: BuiltInContext, contents: Mapping[Path, bytes]) -> None:
    """Create or overwrite files, and create the directories they need."""
    with ExitStack() as undo:
        for file in contents:
            for directory in reversed(file.parents):
                if not directory.is_dir():
                    _make_directory(context, directory, undo)
        with locked(context, {file.parent for file in contents}):
            _refuse_to_undo_unseen_changes(context, contents)
            _replace(context, contents)
            context.sightings.saw(contents)
        undo.pop_all()


def change_files(context: BuiltInContext, changes: list[tuple[str, Callable[[bytes], bytes]]]) -> list[str]:
    """Apply the changes in order, and return the paths of the files that came out as they were.

    No other writer gets between the reading and the writing.
    """
    files = {path: existing_file(context, path, to_read=False) for path, _ in changes}
    with locked(context, {file.parent for file in files.values()}), context.sightings.editing(files.values()):
        contents: dict[Path, bytes] = {}
        for path, change in changes:
            file = files[path]
            if file not in contents:
                if file.stat().st_size > MAX_EDITED_BYTES:
                    raise ToolError(f"{path} is over {MAX_EDITED_BYTES >> 20} MiB, too large to edit")
                contents[file] = file.read_bytes()
            contents[file] = change(contents[file])
        changed = {file: content for file, content in contents.items() if not _holds(file, content)}
        _replace(context, changed)
    return [path for path, file in files.items() if file not in changed]


def _refuse_to_undo_unseen_changes(context: BuiltInContext, contents: Mapping[Path, bytes]) -> None:
    changed = [
        file
        for file, content in contents.items()
        if context.sightings.has_missed_a_change(file) and not _holds(file, content)
    ]
    if changed:
        context.sightings.saw(changed)  # So that it is refused only once.
        names = ", ".join(os.path.relpath(file, context.workspace) for file in changed)
        subject = names if len(changed) == 1 else f"each of {names}"
        raise Refusal(
            f"{subject} has changed since you last read or wrote it, by a command or by someone else, and "
            "this write would undo that. Nothing was written. Read it again and keep what matters, or "
            "repeat the call to overwrite it"
        )


def _holds(file: Path, content: bytes) -> bool:
    return file.stat().st_size == len(content) and file.read_bytes() == content


def _replace(context: Context, contents: Mapping[Path, bytes]) -> None:
    with ExitStack() as cleanup, ExitStack() as undo:

        def scratch_beside(file: Path) -> Path:
            scratch = file.with_name(f".reprieve-{secrets.token_hex(8)}")
            cleanup.callback(_if_possible, scratch.unlink)
            return scratch

        drafts, originals = {}, {}
        for file, content in contents.items():
            drafts[file] = scratch_beside(file)
            try:
                _write_draft(context, drafts[file], file, content)
                if file.exists():
                    # Some file systems have no hard links. A lone file needs none, as it is never put back.
                    with suppress(*[OSError] * (len(contents) == 1)):
                        (original := scratch_beside(file)).hardlink_to(file)
                        originals[file] = original
            except OSError as error:
                raise _cannot_write(context, file, error.strerror) from None
            stop_if_cancelled(context)

        # Only renames remain. They are quick, so a cancellation from here on lets them finish.
        for file, draft in drafts.items():
            try:
                draft.replace(file)
            except OSError as error:
                raise _cannot_write(context, file, error.strerror) from None
            if file in originals:
                undo.callback(originals[file].replace, file)
            else:
                undo.callback(file.unlink)
        undo.pop_all()
        for file, original in originals.items():
            restore_inode(file, original, contents[file])


def _write_draft(context: Context, draft: Path, file: Path, content: bytes) -> None:
    replacing = file.exists()
    # A rename asks for neither of these, and would replace a pipe or a read-only file.
    if replacing and not file.is_file():
        raise _cannot_write(context, file, "it is a directory" if file.is_dir() else "not a regular file")
    if replacing and not os.access(file, os.W_OK):
        raise _cannot_write(context, file, "it is read-only")

    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if replacing else 0o666)
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(content)
        stream.flush()
        if replacing:
            status = file.stat()
            with suppress(PermissionError):  # Only root can give a file away.
                os.fchown(descriptor, -1, status.st_gid)
                os.fchown(descriptor, status.st_uid, -1)
            shutil.copystat(file, draft)
            os.utime(draft)  # copystat brought the old time along, and build tools would miss the change.
        os.fsync(descriptor)


def _make_directory(context: Context, directory: Path, undo: ExitStack) -> None:
    try:
        directory.mkdir(exist_ok=True)
    except FileExistsError:
        raise _cannot_write(context, directory, "it is a file, and a directory is needed there") from None
    undo.callback(_if_possible, directory.rmdir)


def _if_possible(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def _cannot_write(context: Context, file: Path, reason: str | None) -> ToolError:
    return ToolError(
        f"cannot write {os.path.relpath(file, context.workspace)}: {reason}; nothing was changed"
    )

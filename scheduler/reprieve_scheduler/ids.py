"""Names of runs, calls and workspaces. A call's id ends with its run's, so one id finds both."""

import hashlib
import os
import re

from reprieve_scheduler.errors import NotFound, UsageError


def _digest(data: bytes, length: int) -> str:
    return hashlib.blake2b(data, digest_size=length // 2).hexdigest()


def new_id() -> str:
    return os.urandom(6).hex()


class MadeUpCallId(str):
    """A call_id that the caller did not choose, and so cannot repeat after a crash."""


class RelayedCallId(str):
    """One that a client of the HTTP API made up. That client says when it has the result."""


def new_call_id(prefix: str = "") -> str:
    return MadeUpCallId(prefix + os.urandom(12).hex())


def id_of_call(run: str, call_id: str) -> str:
    """Derived, so that a repeated `call_id` names the same record."""
    return f"{_digest(call_id.encode(errors='replace'), 14)}-{run}"


def run_of(call: str) -> str:
    return call.rpartition("-")[2]


def fingerprint(tool: str, arguments: bytes) -> str:
    return _digest(tool.encode(errors="replace") + b"\0" + arguments, 16)


def workspace_hash(workspace: str) -> str:
    return _digest(workspace.encode(errors="replace"), 12)


def checked(id: object) -> str:
    if not isinstance(id, str):
        raise UsageError(f"an id is text, not {type(id).__name__}: pass an outcome's or a run's `.id`")
    return id


def new_snapshot_id() -> str:
    return "snap-" + os.urandom(12).hex()


def checked_snapshot(id: object) -> str:
    if not (isinstance(id, str) and re.fullmatch(r"snap-[0-9a-f]{24}", id.strip())):
        raise NotFound(f"{id!r:.80} is not a snapshot's id, which `snapshot` and `upload_folder` return")
    return id.strip()

"""How clients without a `redis_url` find the stack that `reprieve up` started."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_state_path

from reprieve_scheduler.errors import Unreachable

_RECORD = "stack.json"
PASSWORD_FILE = "password"
"""Beside the socket, if its Redis has one."""


def stacks_folder() -> Path:
    return user_state_path("reprieve") / "stacks"


def state_folder(project: Path) -> Path:
    """Where the stack started in `project` keeps its data."""
    return stacks_folder() / hashlib.sha256(bytes(project)).hexdigest()[:16]


def advertise(project: Path, socket: Path) -> None:
    draft = state_folder(project) / f"{_RECORD}.new"
    draft.write_text(json.dumps({"project": str(project), "socket": str(socket)}))
    draft.replace(draft.with_name(_RECORD))


def withdraw(project: Path) -> None:
    (state_folder(project) / _RECORD).unlink(missing_ok=True)


def require_stack_in(project: Path) -> None:
    """For a worker, whose folder decides its settings and the workspaces that it accepts."""
    with suppress(FileNotFoundError):
        # A stack that was killed leaves its record.
        if Path(json.loads((state_folder(project) / _RECORD).read_text())["socket"]).exists():
            return
    raise Unreachable(
        f"no stack is up in {project}: start the worker in the folder of `reprieve up`, "
        "or set REPRIEVE_REDIS_URL"
    )


def url_of(socket: str) -> str:
    login = ""
    with suppress(FileNotFoundError):
        login = f":{Path(socket).with_name(PASSWORD_FILE).read_text()}@"
    return f"unix://{login}{quote(socket)}"


def find_socket(enclosing: Path | None = None) -> str:
    """The stack of the nearest enclosing folder. Without `enclosing`, failing that, the one started last."""
    here, found = enclosing or Path.cwd(), []
    for path in stacks_folder().glob(f"*/{_RECORD}"):
        with suppress(FileNotFoundError):  # It is stopping.
            record = json.loads(path.read_text())
            nearness = len(record["project"]) if here.is_relative_to(record["project"]) else 0
            if nearness or not enclosing:
                found.append((nearness, Path(record["socket"]).stat().st_mtime, str(record["socket"])))
    if not found:
        raise Unreachable(
            "no Redis to talk to: start a stack with `reprieve up`, or set REPRIEVE_REDIS_URL. With a token, "
            "set REPRIEVE_URL"
        )
    return max(found)[-1]

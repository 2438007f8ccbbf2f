"""Every failure is answered with a Problem."""

import errno
import logging
from dataclasses import asdict
from http import HTTPStatus

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from reprieve.client.wire import Problem
from reprieve_scheduler.errors import (
    NewerFormat,
    NotFound,
    NotInStore,
    ReprieveError,
    RunClosed,
    StoreError,
    TooLarge,
    Unreachable,
    UsageError,
)
from reprieve_scheduler.results.executed import CallFailed
from reprieve_scheduler.results.outcome import Expired

log = logging.getLogger("reprieve.api")

_LONGEST_DETAIL = 600
_RETRY_AFTER = {"Retry-After": "1"}


class Interrupted(ReprieveError):
    """The client has hung up, or the server is stopping."""


class FileProblem(ReprieveError):
    """What a worker met in a run's files. The problem's word is its name, such as `ENOENT`."""

    def __init__(self, error: OSError) -> None:
        super().__init__(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
        self.word = errno.errorcode.get(error.errno or 0, "EIO")
        self.status = {"ENOENT": 404, "EACCES": 403, "EPERM": 403}.get(self.word, 409)


HANDLED = (ReprieveError, Expired, RequestValidationError, HTTPException)
_STATUSES: list[tuple[type[Exception], int, str]] = [
    (NotFound, 404, "not_found"),
    (RunClosed, 409, "run_closed"),
    (Expired, 409, "expired"),
    (CallFailed, 409, "call_failed"),
    (TooLarge, 413, "too_large"),
    (NotInStore, 404, "not_in_store"),
    (StoreError, 502, "store"),
    (NewerFormat, 503, "newer_format"),
    (UsageError, 422, "invalid"),
    (RequestValidationError, 422, "invalid"),
    (Interrupted, 503, "stopping"),
    (Unreachable, 503, "unreachable"),
]
# The errors' own texts are for the operator, and may name Redis's address.
_ABOUT_REDIS = {
    "unreachable": "Redis is away, so the request may or may not have taken effect: try again",
    "newer_format": "this server is older than the data in its Redis: whoever runs it must upgrade it",
    "internal": "the server could not use its Redis: its log says why",
}
_WORDS = {400: "malformed", 413: "too_large"}


async def answer(_request: Request, error: Exception) -> JSONResponse:
    status, problem = problem_of(error)
    headers = error.headers if isinstance(error, HTTPException) else _RETRY_AFTER if status == 503 else None
    return JSONResponse(asdict(problem), status, headers)


def problem_of(error: Exception) -> tuple[int, Problem]:
    if isinstance(error, HTTPException):
        status = error.status_code
        return status, Problem(_WORDS.get(status, HTTPStatus(status).name.lower()), error.detail)
    if isinstance(error, FileProblem):
        return error.status, Problem(error.word, str(error))
    status, word = next((row[1:] for row in _STATUSES if isinstance(error, row[0])), (500, "internal"))
    detail = _explain(error) if isinstance(error, RequestValidationError) else str(error)
    if word in _ABOUT_REDIS:
        log.warning("%s", error)
        detail = _ABOUT_REDIS[word]
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[: _LONGEST_DETAIL // 2]}…{detail[-_LONGEST_DETAIL // 2 :]}"
    return status, Problem(word, detail, getattr(error, "call_id", None), getattr(error, "expiry", None))


def _explain(error: RequestValidationError) -> str:
    # A misspelt name also makes the right one missing, and is the more useful to hear of.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    where = ".".join(map(str, first["loc"][1:] or first["loc"]))
    if first["type"] == "extra_forbidden":
        return f"{where} is not a field of this request: /openapi.json lists them"
    if first["type"] in ("model_type", "model_attributes_type"):
        return f"{where} must be a JSON object"
    return f"{where}: {first['msg'].removeprefix('Value error, ')}"

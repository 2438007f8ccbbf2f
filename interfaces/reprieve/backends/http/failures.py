"""Turns what went wrong with a request into the exception that a client of Redis would get."""

import ssl

import httpx2
from pydantic import ValidationError

from reprieve.client.wire import Problem
from reprieve_scheduler.encoding import parse
from reprieve_scheduler.errors import (
    NewerFormat,
    NotFound,
    NotInStore,
    ReprieveError,
    RunClosed,
    SettingsError,
    StoreError,
    TooLarge,
    Unreachable,
    UsageError,
)
from reprieve_scheduler.results.outcome import Expired

_CLASSES = {
    "not_found": NotFound,
    "run_closed": RunClosed,
    "unreachable": Unreachable,
    "too_large": TooLarge,
    "not_in_store": NotInStore,
    "store": StoreError,
    "newer_format": NewerFormat,
}
_WORTH_REPEATING = (408, 429)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class Lost(Unreachable):
    """No server answered, so the request may or may not have taken effect."""

    def __init__(self, message: str, was_sent: bool = True) -> None:
        super().__init__(message)
        self.was_sent = was_sent


class Rejected(Unreachable, SettingsError):
    """The URL, the token or the certificate is wrong, so waiting would not help."""


def of_transport(error: httpx2.RequestError, url: str) -> Unreachable:
    cause: BaseException = error
    while not isinstance(cause, OSError) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Rejected(
            f"the certificate of {url} is not trusted ({cause.verify_message}): check the url, or name your "
            "own authority's certificate in SSL_CERT_FILE"
        )
    if isinstance(error, httpx2.ConnectError) and getattr(cause, "reason", None) in _NOT_TLS:
        return Rejected(f"{url} does not speak TLS: check the url, which may need http://")
    why = "it timed out" if isinstance(error, httpx2.TimeoutException) else str(error) or "connection lost"
    return Lost(
        f"no answer from {url} ({why.rstrip('.')[:200]}): check the url, and that `reprieve serve` runs",
        was_sent=not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError),
    )


def of_reply(response: httpx2.Response, url: str) -> Exception:
    status = response.status_code
    try:
        problem = parse(Problem, response.content)
    except ValidationError:
        return _of_stranger(response, url)
    if status == 401:
        return Rejected(f"the server at {url} does not know this token: check the setting token")
    if problem.detail == response.reason_phrase or status in (405, *_WORTH_REPEATING):
        return _of_stranger(response, url)  # It has no such route.
    if problem.error == "stopping":
        return Lost(f"the server at {url} has stopped, and no other has taken its place")
    if problem.expiry:
        return Expired(problem.expiry)
    return _CLASSES.get(problem.error, UsageError if status < 500 else ReprieveError)(problem.detail)


def _of_stranger(response: httpx2.Response, url: str) -> ReprieveError:
    """A proxy or another program answered. Its body is not quoted, since it may echo the token."""
    answered = f"{url} answered {response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}"
    if response.status_code >= 500 or response.status_code in _WORTH_REPEATING:
        return Lost(f"{answered}: check that `reprieve serve` is running behind it")
    if response.status_code == 413:
        return TooLarge(f"{answered}: send less, or raise its proxy's limit on a request's size")
    if response.has_redirect_location:
        target = response.headers["location"].partition("?")[0][:200]
        return Rejected(f"{answered}, to {target}. A token is never sent on: set url to the final address")
    return Rejected(f"{answered}, which is not an answer of Reprieve's API: check the url and the token")

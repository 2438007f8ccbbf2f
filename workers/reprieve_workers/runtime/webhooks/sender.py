"""One attempt to deliver one event. It blocks, for a bounded time, and reads a bounded reply."""

import hashlib
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
from standardwebhooks import Webhook

from reprieve_scheduler.encoding import parse, to_json
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.ledger.outbox import Delivery, EndedAttempt, Event
from reprieve_scheduler.settings.webhooks import HOW_TO_MAKE_A_SECRET, WebhookSettings

ANSWER_WITHIN = 15
_BODY_WITHIN = 1
_LONGEST_REPLY, _READ_AT_ONCE = 32 * 2**10, 2 * 2**10
_OVERLOADED = (429, 502, 504)
_USUAL_PAUSE, _LONGEST_PAUSE = 1, 3600


class _ReplyTooLong(httpx2.TransportError):
    pass


class _ReplyLimits:
    """httpx times each read alone, and skips any number of 1xx replies, so the limits go on its socket."""

    def __init__(self) -> None:
        self.deadline, self._room = time.monotonic() + ANSWER_WITHIN, _LONGEST_REPLY

    def trace(self, step: str, facts: dict[str, Any]) -> None:
        if not step.endswith(("connect_tcp.complete", "start_tls.complete")):
            return
        stream = facts["return_value"]
        read = stream.read

        def limited_read(max_bytes: int, timeout: float | None = None) -> bytes:
            if (seconds := self.deadline - time.monotonic()) <= 0:
                raise httpx2.ReadTimeout("")
            if self._room <= 0:
                raise _ReplyTooLong("")
            data: bytes = read(min(max_bytes, _READ_AT_ONCE), min(seconds, timeout or seconds))
            self._room -= len(data)
            return data

        stream.read = limited_read


class Sender:
    """Any number of threads may use it."""

    def __init__(self, name: str, settings: WebhookSettings, trust: ssl.SSLContext) -> None:
        table = f"tenants.{name}.webhook" if name else "webhook"
        if not settings.secret:
            raise SettingsError(f"{table} has a url, but {table}.secret is not set: {HOW_TO_MAKE_A_SECRET}")
        try:
            self._url = httpx2.URL(settings.url.get_secret_value())
        except (httpx2.InvalidURL, ValueError):
            raise SettingsError(f"setting {table}.url: its host is not a valid name or address") from None
        self.url_digest = settings.url_digest
        self._signers = [Webhook(secret.get_secret_value()) for secret in settings.secret]
        # A connection serves one attempt, whose limits it carries.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        headers = {"user-agent": "Reprieve", "content-type": "application/json", "connection": "close"}
        self._client = httpx2.Client(verify=trust, limits=limits, headers=headers, timeout=ANSWER_WITHIN)

    def send(self, delivery: Delivery) -> EndedAttempt:
        ended = EndedAttempt(tenant=delivery.tenant, event=delivery.event, url=self.url_digest)
        try:
            reply = self._post(delivery)
        except Exception as error:  # Whatever it is, the event must be given back.
            ended.failure = _in_words(error)
            return ended
        if not reply.is_success:
            status = reply.status_code
            ended.failure = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
            ended.failure += ", and redirects are not followed" if reply.is_redirect else ""
            ended.gone = status == httpx2.codes.GONE
            asked = seconds_to_wait(reply.headers.get("retry-after", ""), datetime.now(UTC))
            ended.pause = asked or (_USUAL_PAUSE if status in _OVERLOADED else None)
        return ended

    def _post(self, delivery: Delivery) -> httpx2.Response:
        id = f"msg_{hashlib.sha256(delivery.event.encode()).hexdigest()[:32]}"
        body, now, limits = _payload(delivery), datetime.now(UTC), _ReplyLimits()
        headers = {
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(id, now, body) for signer in self._signers),
        }
        with self._client.stream(
            "POST", self._url, content=body, headers=headers, extensions={"trace": limits.trace}
        ) as reply:
            # The status is the whole answer. The body is read only so that the receiver can finish writing.
            limits.deadline = time.monotonic() + _BODY_WITHIN
            with suppress(httpx2.TransportError):
                for _ in reply.iter_raw():
                    pass
        return reply


def _payload(delivery: Delivery) -> bytes:
    event = parse(Event, delivery.event.encode())
    owner = {"run": event.run, "agent": delivery.agent, "tenant": delivery.tenant or None}
    at = datetime.fromtimestamp(event.at, UTC)
    return to_json({"type": event.type, "timestamp": at, "data": owner | event.data})


def _in_words(error: Exception) -> str:
    """It is published, so it quotes neither the receiver nor the URL's path."""
    match error:
        case httpx2.TimeoutException():
            return f"no answer within {ANSWER_WITHIN} s"
        case httpx2.ConnectError():
            return f"cannot connect: {error}"
        case _ReplyTooLong():
            return f"the reply's headers are over {_LONGEST_REPLY // 2**10} KB"
        case httpx2.RemoteProtocolError() | httpx2.NetworkError():
            return "the connection ended without a valid HTTP reply"
    return type(error).__name__


def seconds_to_wait(retry_after: str, now: datetime) -> float:
    """The header holds seconds or a date. Anything else asks for no wait."""
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return min(float(retry_after), _LONGEST_PAUSE)
        moment = parsedate_to_datetime(retry_after)
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds()
        return min(max(0, seconds), _LONGEST_PAUSE)
    return 0

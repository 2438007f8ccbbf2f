"""One attempt, against receivers that misbehave."""

import json
import ssl
import time
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from reprieve_scheduler.ledger.outbox import Delivery
from reprieve_scheduler.settings.webhooks import WebhookSettings
from reprieve_workers.runtime.webhooks import sender
from tests.support.receiver import Receiver, hang, new_secret, reply

EVENT = json.dumps({"at": 86400.5, "type": "run.closed", "run": "r", "data": {"why": "abandoned"}})


def send(receiver, **settings):
    one = sender.Sender(
        "", WebhookSettings(**receiver.settings | settings), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    return one.send(Delivery(tenant="", webhook="", event=EVENT, agent='é "a"\n'))


def endless(start, again, pause=0):
    def answer(request):
        request.wfile.write(start)
        while True:
            request.wfile.write(again)
            time.sleep(pause)

    return answer


def test_every_secret_signs_and_the_payload_has_the_events_own_time():
    with Receiver() as receiver:
        assert send(receiver, secret=f"{(new := new_secret())}, {receiver.secret}").failure is None
    [heard] = receiver.attempts
    assert Webhook(new).verify(heard.body, heard.headers) == {
        "type": "run.closed",
        "timestamp": "1970-01-02T00:00:00.500000Z",
        "data": {"run": "r", "agent": 'é "a"\n', "tenant": None, "why": "abandoned"},
    }


@pytest.mark.parametrize(
    ("answer", "failure", "pause", "gone"),
    [
        (
            reply(307, location="/hook"),
            "HTTP 307 Temporary Redirect, and redirects are not followed",
            None,
            False,
        ),
        (reply(410), "HTTP 410 Gone", None, True),
        (reply(429), "HTTP 429 Too Many Requests", 1, False),
        (reply(503, retry_after=120), "HTTP 503 Service Unavailable", 120, False),
        (
            lambda request: request.wfile.write(b"hush\r\n\r\n"),
            "the connection ended without a valid HTTP reply",
            None,
            False,
        ),
        (endless(b"", b"HTTP/1.1 102 Wait\r\n\r\n" * 999), "the reply's headers are over 32 KB", None, False),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 2**16), None, None, False),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.05), None, None, False),
    ],
)
def test_a_reply_is_judged_by_its_status_and_not_read_for_ever(answer, failure, pause, gone):
    with Receiver(answer) as receiver:
        ended = send(receiver)
    assert (ended.failure, ended.pause, ended.gone, len(receiver.attempts)) == (failure, pause, gone, 1)


@pytest.mark.parametrize("answer", [hang, endless(b"HTTP/1.1 200 OK\r\nx: ", b"x", 0.05)])
def test_a_receiver_that_hangs_or_drips_is_given_up(monkeypatch, answer):
    monkeypatch.setattr(sender, "ANSWER_WITHIN", 0.3)
    with Receiver(answer) as receiver:
        assert send(receiver).failure == "no answer within 0.3 s"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("Thu, 01 Jan 2026 00:01:30 GMT", 90),
        ("Thu Jan  1 00:00:07 2026", 7),
        ("Wed, 31 Dec 2025 00:00:00 GMT", 0),
        ("9" * 5000, 3600),
        ("soon", 0),
        ("-5", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after(header, seconds):
    assert sender.seconds_to_wait(header, datetime(2026, 1, 1, tzinfo=UTC)) == seconds

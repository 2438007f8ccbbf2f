"""A webhook's receiver on loopback, which checks signatures with the library."""

import base64
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError


def new_secret():
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


@dataclass
class Heard:
    headers: dict
    body: bytes
    message: dict

    @property
    def id(self):
        return self.headers["webhook-id"]


def reply(status, **headers):
    """An `answer`. It says whether it accepted the event."""

    def answer(request):
        request.send_response(status)
        for name, value in ({"content_length": 0} | headers).items():
            request.send_header(name.replace("_", "-"), str(value))
        request.end_headers()
        return status < 300

    return answer


def hang(request):
    """Until the sender gives up or dies."""
    request.rfile.read(1)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            heard = Heard(headers, body, Webhook(receiver.secret).verify(body, headers))
        except WebhookVerificationError:
            receiver.forged.append(body)
            reply(401)(self)
            return
        answer = receiver.answer
        receiver.attempts.append(heard)
        with suppress(ConnectionError):
            if answer(self):
                receiver.accepted.append(heard)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.secret = answer or reply(204), new_secret()
        self.attempts, self.accepted, self.forged = [], [], []
        self.settings = {"url": f"http://127.0.0.1:{self.server_port}/hook", "secret": self.secret}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def data(self, type, run=None):
        """Of the events that it has accepted, each once."""
        messages = {each.id: each.message for each in list(self.accepted)}.values()
        return [
            each["data"] for each in messages if each["type"] == type and run in (None, each["data"]["run"])
        ]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

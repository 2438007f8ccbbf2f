"""A webhook's receiver: `python -m chaos.receiver PORT SECRET`, in the trial's folder. It refuses a few."""

import random
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from standardwebhooks import Webhook, WebhookVerificationError

from chaos.journal import Journal

_REFUSED_SHARE = 0.02


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["content-length"]))
        if len(body) == length:  # Or its worker was killed while sending.
            self.send_response(self._status_for(body))
            self.send_header("content-length", "0")
            self.end_headers()

    def _status_for(self, body):
        try:
            message = webhook.verify(body, dict(self.headers))
        except WebhookVerificationError as error:
            journal.note("webhook_forged", why=str(error))
            return 401
        if random.random() < _REFUSED_SHARE:
            journal.note("webhook_refused")
            return 500
        journal.note("webhook", webhook_id=self.headers["webhook-id"], **message)
        return 204

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    journal, webhook = Journal(Path.cwd()), Webhook(sys.argv[2])
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), _Handler) as server:
        print("listening", flush=True)
        server.serve_forever()

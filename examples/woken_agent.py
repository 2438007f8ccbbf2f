"""An agent that has only a URL and a token, and is not running while its job is.

export REPRIEVE_URL=http://127.0.0.1:8770 REPRIEVE_TOKEN=...
WEBHOOK_SECRET=whsec_... python examples/woken_agent.py receive 9000 &    # the workers' webhook.url
python examples/woken_agent.py start /path/to/project "make test"
"""

import os
import subprocess
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from reprieve import Client, RunClosed

AGENT = "woken-agent"


def start(workspace, command):
    with Client() as client:
        run = client.start_run(workspace, agent=AGENT)  # No `with`, which would close it.
        job = run.call("shell", {"command": command}, background=True, hard="2h")
        print(f"Job {job.id} has started, and this process ends.")


def finish(run_id, job_id):
    """An event may come twice. The `call_id` makes the write happen once, and a closed run is finished."""
    with Client() as client, client.attach(run_id) as run, suppress(RunClosed):
        job = run.wait(job_id)
        report = {"path": "report.txt", "content": f"{job.status}, exit code {job.exit_code}\n{job.output}"}
        print(run.call("write_file", report, call_id=f"report-{job_id}").output)
        run.close()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(self.handle_event())
        self.end_headers()

    def handle_event(self):
        size = self.headers.get("content-length", "")
        if not size.isdecimal() or int(size) > 100_000:
            return 400
        try:
            event = Webhook(os.environ["WEBHOOK_SECRET"]).verify(
                self.rfile.read(int(size)), dict(self.headers)
            )
        except WebhookVerificationError:
            return 401
        data = event["data"]
        if event["type"] != "job.completed" or data["agent"] != AGENT:
            return 204
        # A failure has the event sent again. Work that takes over 15 s belongs in a queue of your own.
        turn = subprocess.run([sys.executable, __file__, "finish", data["run"], data["id"]])
        return 500 if turn.returncode else 204


def receive(port):
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Receiver) as server:
        print(f"Receiving on port {server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    command = {"start": start, "finish": finish, "receive": receive}.get("".join(sys.argv[1:2]))
    command(*sys.argv[2:]) if command else sys.exit(__doc__)

"""Git repositories to clone, and git's own HTTP backend on loopback."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FILES = {"hello.txt": b"hello\n", "dos.txt": b"one\r\ntwo\r\n", ".gitignore": b"ignored\n"}
LOGIN = "someone:pass-w0rd-of-the-test"


def git(folder, *arguments, input=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, input=input, capture_output=True)
    assert not done.returncode, done.stderr
    return done.stdout.decode().strip()


def make_repository(folder):
    """It has the branches main and side, the tag first, and a pull request's ref."""
    folder.mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    for name, data in FILES.items():
        (folder / name).write_bytes(data)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    git(folder, "tag", "first")
    for ref in ("heads/side", "pull/1/head"):
        git(
            folder,
            "update-ref",
            f"refs/{ref}",
            git(folder, "commit-tree", "-p", "HEAD", "-m", ref, "HEAD^{tree}"),
        )
    return folder


@contextmanager
def serving(root):
    """Under /private it needs LOGIN. /moved/HOST/PATH redirects to that name of this same server."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.hosts.append(self.headers["Host"].partition(":")[0])
            if self.path.startswith("/moved/"):
                host, _, rest = self.path.removeprefix("/moved/").partition("/")
                return self._answer(301, [f"Location: http://{host}:{server.server_port}/{rest}"])
            login = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
            if self.path.startswith("/private/") and self.headers["Authorization"] != login:
                return self._answer(401, ['WWW-Authenticate: Basic realm="git"'])
            path, _, query = self.path.removeprefix("/private").partition("?")
            env = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "PATH": os.environ["PATH"]}
            env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            env["CONTENT_TYPE"] = self.headers.get("Content-Type", "")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            said = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
            head, _, data = said.partition(b"\r\n\r\n")
            return self._answer(404 if b"Status: 404" in head else 200, head.decode().split("\r\n"), data)

        do_POST = do_GET

        def _answer(self, status, headers, data=b""):
            self.send_response(status)
            for header in headers:
                self.send_header(*header.split(": ", 1))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hosts, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""The files that the commands work on, and the loopback servers that they call."""

import fcntl
import os
import shutil
import socket
import sysconfig
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.cluster import ROOT, free_port

_UNITS = range(12)
_C = "int f{n}(int x) {{ int s = 0; for (int i = 0; i < x; i++) s += i * {n} % (x + 1); return s; }}\n"
_RUST = "pub fn f{n}(v: &[u64]) -> Vec<String> {{ v.iter().map(|x| (x * {n}).to_string()).collect() }}\n"
_CRATE = '[package]\nname = "sample"\nversion = "0.1.0"\nedition = "2021"\n'
_LIBRARY = (
    "".join(_RUST.format(n=n) for n in range(100)) + "#[test] fn empty() { assert!(f1(&[]).is_empty()) }"
)

FILES = {
    "Makefile": f"library: {' '.join(f'unit{n}.o' for n in _UNITS)}\nCC = gcc\nCFLAGS = -O2\n",
    **{f"unit{unit}.c": "".join(_C.format(n=n) for n in range(100)) for unit in _UNITS},
    "words.cpp": '#include <regex>\nint main() { return std::regex_match("a", std::regex("b+")); }',
    "Main.java": "class Main { public static void main(String[] a) { System.out.println(a.length); } }",
    **{f"{crate}/Cargo.toml": _CRATE for crate in ("crate", "crate2")},
    **{f"{crate}/src/lib.rs": _LIBRARY for crate in ("crate", "crate2")},
    "web/package.json": '{"dependencies": {"typescript": "5"}}',
    "slow_tests.py": "import time, unittest\nclass Slow(unittest.TestCase):\n"
    + "".join(f"    def test_{n}(self): time.sleep({n})\n" for n in range(1, 6)),
    "timers.test.js": "for (const n of [1, 2, 3]) "
    "require('node:test')(`waits ${n} s`, () => new Promise(done => setTimeout(done, n * 1000)))",
    "smoke.sh": "python -m http.server -b 127.0.0.1 $FREE_PORT & sleep 8\n"
    "python fetch.py http://127.0.0.1:$FREE_PORT && kill $!",
    "fetch.py": "import sys, urllib.request\nurllib.request.urlopen(sys.argv[1]).read()",
    "nap.py": "import time\ntime.sleep(10)",
    "async_nap.py": "import asyncio\nasyncio.run(asyncio.sleep(8))",
    "login.py": "import getpass\ngetpass.getpass()",
    "server.js": "require('http').createServer().listen(0, '127.0.0.1')",
    "fetch.js": "fetch(process.env.MUTE)",
    "locker.py": "import fcntl\nfcntl.lockf(file := open('ledger', 'w'), fcntl.LOCK_EX)",
    "parent.py": "import subprocess\nsubprocess.Popen(['seq', '1000000'], stdout=subprocess.PIPE).wait()",
    "deadlock.py": "import threading\ndef test_it():\n    with (lock := threading.Lock()):\n"
    "        (other := threading.Thread(target=lock.acquire)).start()\n        other.join()",
    "never.py": "import asyncio\nasyncio.run(asyncio.Event().wait())",
    "poll.py": "import os, time\nwhile not os.path.exists('ready'): time.sleep(0.2)",
    "regex.py": "import re\nre.match('(a+)+$', 'a' * 64 + 'b')",
}


class _Slow(BaseHTTPRequestHandler):
    """/after/N answers after N seconds, and /trickle/N sends a byte a second."""

    def do_GET(self):
        manner, _, seconds = self.path[1:].partition("/")
        if manner == "after":
            time.sleep(int(seconds))
        self.send_response(200 if seconds else 404)
        self.end_headers()
        for _ in range(int(seconds) if manner == "trickle" else 0):
            self.wfile.write(b".")
            time.sleep(1)

    def log_message(self, *_):
        pass


@contextmanager
def prepared(folder):
    """Gives the folder, and the variables that the commands use."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for package in ("asyncio", "email", "unittest", "xml"):
        shutil.copytree(Path(sysconfig.get_path("stdlib"), package), folder / "sources" / package)
    for name in ("unwritten", "unread"):
        os.mkfifo(folder / name)
    with (
        (folder / "held").open("w") as held,
        (folder / "ledger").open("w") as ledger,
        socket.create_server(("127.0.0.1", 0)) as mute,
        ThreadingHTTPServer(("127.0.0.1", 0), _Slow) as slow,
    ):
        fcntl.flock(held, fcntl.LOCK_EX)
        fcntl.lockf(ledger, fcntl.LOCK_EX)
        threading.Thread(target=slow.serve_forever, daemon=True).start()
        env = {
            "PROJECT": str(ROOT),
            "FREE_PORT": str(free_port()),
            "MUTE": f"http://127.0.0.1:{mute.getsockname()[1]}",
            "SLOW": f"http://127.0.0.1:{slow.server_port}",
        }
        yield folder, env
        slow.shutdown()

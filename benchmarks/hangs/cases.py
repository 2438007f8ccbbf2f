"""The commands. Their files, and the servers behind $SLOW and $MUTE, are in workspace.py."""

import shutil
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    kind: str | None = None
    """What a hang should be said to wait on."""
    needs: str = "bash"
    options: dict = field(default_factory=dict, hash=False)

    @property
    def arguments(self):
        return {"command": self.command, **self.options}


def available(cases):
    return [case for case in cases if shutil.which(case.needs)]


def name_missing(cases):
    if missing := [case.name for case in cases if not shutil.which(case.needs)]:
        print(f"Left out, as their programs are not installed: {', '.join(missing)}")


BUSY = [
    Case("pip install", "rm -rf site && pip install -q --target site rich"),
    Case("npm install", "cd web && rm -rf node_modules && npm install --silent --no-audit", needs="npm"),
    Case("python -m venv", "python -m venv --clear env"),
    Case("make, of C", "make -s -B library", needs="gcc"),
    Case("g++", "g++ -O1 -o words words.cpp", needs="g++"),
    Case("cargo build", "cd crate && cargo clean -q && cargo build -q --release", needs="cargo"),
    Case("cargo test", "cd crate2 && cargo clean -q && cargo test", needs="cargo"),
    Case("javac", "javac Main.java", needs="javac"),
    Case("mypy", "mypy --cache-dir /dev/null $PROJECT/policies/reprieve_policies/quantities.py"),
    Case("compileall", "python -m compileall -q -f sources"),
    Case("pytest", "cd $PROJECT && pytest -q -p no:cacheprovider tests/policies"),
    Case("tar with xz", "tar cJf sources.tar.xz --exclude '*.pyc' sources", needs="xz"),
    Case("git clone and gc", "rm -rf clone && git clone -q --no-local $PROJECT clone && git -C clone gc -q"),
    Case("sort", "seq 3000000 | sort -r | tail -1"),
]
PATIENT = [
    Case("unittest, of slow tests", "python -m unittest slow_tests"),
    Case("node --test", "node --test timers.test.js", needs="node"),
    Case("a server and its client", "bash smoke.sh"),
    Case("a 4 s request", """node -e 'fetch(process.env.SLOW + "/after/4")'""", needs="node"),
    Case("a 12 s request", "curl -s $SLOW/after/12", needs="curl"),
    Case("a 20 s trickle", "python fetch.py $SLOW/trickle/20"),
    Case("a lock held for 6 s", "flock turn sleep 6 & sleep 0.5; flock turn true", needs="flock"),
    Case("time.sleep(10)", "python nap.py"),
    Case("asyncio.sleep(8)", "python async_nap.py"),
    Case("sleep 35", "sleep 35"),
    Case("a 52 s progress log", "for n in $(seq 26); do echo step $n; sleep 2; done"),
]

_PIPE, _TERMINAL = {"interactive": True}, {"tty": True}
PROMPTS = [
    Case("read", "read -p 'Name: ' name", "input", options=_PIPE),
    Case("rm -i", "rm -i Makefile", "input", options=_PIPE),
    Case("getpass", "python login.py", "input", options=_TERMINAL),
    Case("pdb", "python -m pdb nap.py", "input", options=_TERMINAL),
    Case("node's REPL", "node", "input", needs="node", options=_TERMINAL),
]
# Three of each kind, so that the mean favours none.
BLOCKING = [
    Case("http.server", "python -m http.server -b 127.0.0.1 0", "listening"),
    Case("a node server", "node server.js", "listening", needs="node"),
    Case("git daemon", "git daemon --reuseaddr --listen=127.0.0.1 --port=$FREE_PORT", "listening"),
    Case("flock", "flock held true", "lock", needs="flock"),
    Case("lockf", "python locker.py", "lock"),
    Case("perl's flock", """perl -e 'open F, "held"; flock F, 2'""", "lock", needs="perl"),
    Case("a FIFO with no writer", "cat unwritten", "pipe"),
    Case("a FIFO with no reader", "tar cf unread Makefile", "pipe"),
    Case("an unread child", "python parent.py", "pipe"),
    Case("a deadlock under pytest", "pytest -p no:cacheprovider deadlock.py", "other"),
    Case("an idle event loop", "python never.py", "other"),
    Case("tail -f", "tail -f Makefile", "other"),
    Case("curl, with its meter", "curl $MUTE", "network", needs="curl"),
    Case("git ls-remote", "git ls-remote $MUTE/repository", "network"),
    Case("node's fetch", "node fetch.js", "network", needs="node"),
]
ENDLESS = [
    Case("sleep for a day", "sleep 86400", "timer"),
    Case("polling for a file", "python poll.py", "polling"),
    Case("polling with curl", "until curl -sf $SLOW/missing; do sleep 1; done", "polling", needs="curl"),
    Case("retrying aloud", "while true; do echo retrying; sleep 1; done", "polling"),
    Case("an endless loop", "awk 'BEGIN { while (1); }'", "spinning"),
    Case("a runaway regex", "python regex.py", "spinning"),
]

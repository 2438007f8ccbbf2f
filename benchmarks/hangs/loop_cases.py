"""Commands that loop, healthy ones that use the CPU for longer than a loop is given, and their files.

Those named UNTRIED were first run once the thresholds were fixed. Do not tune to them.
"""

import sysconfig
from pathlib import Path

from benchmarks.hangs.cases import ENDLESS, Case

LOOPS = [
    *(case for case in ENDLESS if case.kind != "timer"),
    Case("a bisection, under pytest", "pytest -q -p no:cacheprovider bisection.py", "spinning"),
    Case("a promise chain in node", "node promises.js", "spinning", needs="node"),
    Case("bash, with no sleep", "until [ -e ready ]; do :; done", "spinning"),
    Case("a test that polls HTTP", "pytest -q -p no:cacheprovider health.py", "polling"),
    Case("asyncio, with timestamps", "python async_poll.py", "polling"),
    Case("node's setInterval", "node interval.js", "polling", needs="node"),
]
UNTRIED_LOOPS = [
    Case("a Java iterator", "java Stuck.java", "spinning", needs="javac"),
    Case("a cycle in SQL", "sqlite3 :memory: <cycle.sql", "spinning", needs="sqlite3"),
    Case("git, until a branch exists", "bash branch.sh", "polling"),
    Case("perl, until a port opens", "perl port.pl", "polling", needs="perl"),
]
HEALTHY = [
    Case("g++ -O2, of templates", "g++ -O2 -c templates.cpp", needs="g++"),
    Case("gcc -O2, of one file", "gcc -O2 -c large.c", needs="gcc"),
    Case("rustc -O", "rustc -O -C codegen-units=1 --crate-type lib large.rs", needs="rustc"),
    Case("xz -9e", "xz -9e -T1 -kf corpus", needs="xz"),
    Case("zstd -22", "zstd -q --ultra -22 --single-thread -f corpus", needs="zstd"),
    Case("mypy, with no cache", "cd $PROJECT && mypy --cache-dir /dev/null scheduler workers"),
    Case("property tests", "pytest -q -p no:cacheprovider properties.py"),
    Case("sqlite3, indexing", "sqlite3 :memory: <index.sql", needs="sqlite3"),
    Case("a pure sum", "python total.py"),
]
UNTRIED_HEALTHY = [
    Case("bzip2 and back", "cat corpus corpus corpus corpus | bzip2 | bunzip2 | cksum", needs="bzip2"),
    Case("node --test, of sorting", "node --test sorting.test.js", needs="node"),
    Case("unittest, of difflib", "python -m unittest diffs"),
]

_CORPUS_BYTES = 13_000_000
_C = "int f{n}(int *v, int x) {{ int s = 0, i = 0; for (; i < x; i++) s += v[i]*{n} % (x+i); return s; }}\n"
_CPP = """struct S{n} {{ int a; }};
auto f{n}(std::map<std::string, std::vector<S{n}>> m) {{ m["a"].resize({n}); return m; }}
"""
_RUST = "pub fn f{n}(v: &[u64]) -> Vec<String> {{ v.iter().map(|x| (x * {n}).to_string()).collect() }}\n"
_COUNT = "with recursive c(n) as (select 1 union all select"

_FILES = {
    "bisection.py": """
def test_root():
    low, high = 1.0, 2.0
    while high - low > 1e-20:
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < 2 else (low, middle)
""",
    "promises.js": "(async () => { let done = false; while (!done) await Promise.resolve() })()",
    "health.py": """
import os, time, urllib.error, urllib.request
def test_health():
    while True:
        try:
            return urllib.request.urlopen(os.environ["SLOW"] + "/missing").close()
        except urllib.error.URLError:
            time.sleep(0.5)
""",
    "async_poll.py": """
import asyncio, itertools, logging, os
logging.basicConfig(format="%(asctime)s %(message)s")
async def main():
    for attempt in itertools.takewhile(lambda _: not os.path.exists("ready"), itertools.count(1)):
        logging.warning("not ready (attempt %d)", attempt)
        await asyncio.sleep(1)
asyncio.run(main())
""",
    "interval.js": "setInterval(() => require('fs').existsSync('ready') && process.exit(), 500)",
    "Stuck.java": """
class Stuck { public static void main(String[] a) {
    var items = java.util.List.of(1, 2).iterator();
    long seen = 0;
    while (items.hasNext()) seen++;
    System.out.println(seen);
} }
""",
    "cycle.sql": f"{_COUNT} n % 3 + 1 from c) select count(*) from c;",
    "branch.sh": """
until git -C "$PROJECT" rev-parse --verify no-such-branch; do echo "$(date): waiting"; sleep 2; done
""",
    "port.pl": """
use IO::Socket::INET;
sleep 1 until IO::Socket::INET->new("127.0.0.1:$ENV{FREE_PORT}");
""",
    "templates.cpp": "".join(f"#include <{name}>\n" for name in ("map", "string", "vector"))
    + "".join(_CPP.format(n=n) for n in range(50)),
    "large.c": "".join(_C.format(n=n) for n in range(1600)),
    "large.rs": "".join(_RUST.format(n=n) for n in range(320)),
    "properties.py": """
import json
from hypothesis import HealthCheck, given, settings, strategies as st
@settings(max_examples=1500, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.text(), st.lists(st.integers())))
def test_round_trip(value):
    assert json.loads(json.dumps(value)) == value
""",
    "index.sql": f"create table t as {_COUNT} n + 1 from c limit 5000000) "
    "select n, hex(randomblob(8)) h from c; create index i on t(h); "
    "select count(distinct substr(h, 1, 5)) from t;",
    "total.py": "print(sum(n * n % 7 for n in range(170_000_000)))",
    "sorting.test.js": """
require('node:test')('sorts', () => {
  for (let round = 0; round < 10; round++) {
    const values = Array.from({length: 1e6}, Math.random).sort((a, b) => a - b)
    require('assert').ok(values[0] <= values[1])
  }
})
""",
    "diffs.py": """
import difflib, pathlib, unittest
class Diffs(unittest.TestCase):
    def test_modules_differ(self):
        texts = [path.read_text()[:3500] for path in sorted(pathlib.Path("sources/asyncio").glob("*.py"))]
        for one, other in zip(texts, texts[1:]):
            self.assertLess(difflib.SequenceMatcher(None, one, other, autojunk=False).ratio(), 1)
""",
}


def add_files(folder):
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    with (folder / "corpus").open("wb") as corpus:
        for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py*")):
            if path.is_file() and corpus.tell() < _CORPUS_BYTES:
                corpus.write(path.read_bytes())

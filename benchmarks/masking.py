"""Masking two dozen secrets costs a flood of output, and a small call, next to nothing."""

import secrets
import time

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from reprieve_scheduler.masking import Masker

_FLOOD = "yes 'tests/test_api.py::test_login[secret-token] PASSED   [ 12%]' | head -c 100000000"
_ROUNDS = 15


def _flood(run):
    started = time.monotonic()
    succeeded(run.call("shell", {"command": _FLOOD}, soft=120))
    return time.monotonic() - started


def main():
    keys = {f"SERVICE{n}_API_KEY": f"sk-{secrets.token_urlsafe(30)}" for n in range(24)}
    with cluster() as plain, cluster() as masking:
        # With no password for Redis and no keys in its environment, this worker has nothing to mask.
        plain.redis.config_set("requirepass", "")
        plain.settings["redis_url"] = f"redis://127.0.0.1:{plain.port}/0"
        plain.worker("shell")
        masking.worker("shell", env=keys)
        runs = [stack.client().start_run(stack.folder) for stack in (plain, masking)]
        assert "[secret" in runs[1].call("shell", {"command": "echo $SERVICE0_API_KEY"}).output

        rounds = [list(map(_flood, runs)) for _ in range(_ROUNDS)]  # By turns, so that drift affects both.
        without, masked = (ms(each) for each in zip(*rounds, strict=True))
        added = masked / without - 1
        show(
            "a flood of 100 MB", f"{without:.0f} ms, masked {masked:.0f} ms: {added:+.1%}", "5%", added < 0.05
        )
        without, masked = (
            ms(timings(lambda run=run: succeeded(run.call("shell", {"command": "echo hi"})), 300))
            for run in runs
        )
        show("echo, p50", f"{without:.2f} ms, masked {masked:.2f} ms")

    value, masker = {"text": "an ordinary line of text\n" * 320_000}, Masker(keys)
    held = ms(timings(lambda: masker.finds(value), 5))
    show("the worker's loop, to search a result of 8 MB", f"{held:.0f} ms", "500 ms", held < 500)

"""A run's page over 5,000 calls, `reprieve ps` and the Jobs page over 2,000 jobs, and their hold on Redis."""

import asyncio
import signal
import time

import httpx
from playwright.sync_api import sync_playwright

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stalls import SCRIPT_NAMES, measured
from benchmarks.stopwatch import timings
from reprieve_scheduler.ledger import linker
from tests.support.cluster import free_port, until
from tests.support.flower import CHROMIUM, opened

RUNS, JOBS_EACH, READINGS = 200, 10, 7
JOBS = RUNS * JOBS_EACH
CALLS, AT_ONCE = 5000, 20


async def _make_long_run(stack):
    """Its last call."""
    async with stack.async_client() as client, await client.start_run(stack.folder) as run:
        for start in range(0, CALLS, AT_ONCE):
            calls = (run.call("add", {"a": start, "b": n}) for n in range(AT_ONCE))
            *_, last = map(succeeded, await asyncio.gather(*calls))
    return last


def _time_long_run(stack, url, last):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        with opened(browser, url) as page, measured(stack, "the longest command in Redis"):

            def open_run():
                page.goto(f"/runs/{last.run}?call={last.id}")
                assert f"of {CALLS:,}" in page.locator("footer").inner_text()

            page.goto("/runs")  # The first page pays for starting Chromium. None is helped by a cache.
            _show_timings(f"a run of {CALLS:,} calls, loaded in Chromium", open_run, pause=0)


def _start_jobs(stack):
    client = stack.client()
    for n in range(RUNS):
        run = client.start_run(stack.folder, agent=f"agent-{n}")
        for _ in range(JOBS_EACH):
            job = run.call("shell", {"command": "exec sleep 3600"}, background=True)
        until(lambda run=run, job=job: run.get(job.id).status == "running")


def _show_timings(label, read, pause=1.1):
    samples = []
    for _ in range(READINGS):
        time.sleep(pause)  # So that the Jobs page reads the ledger afresh.
        samples += timings(read, 1)
    show(f"{label}, median (worst)", f"{ms(samples):.0f} ms ({ms(samples, 1):.0f})", "1 s", max(samples) < 1)


def main():
    port, slow_log = free_port(), ["--slowlog-log-slower-than", "500"]
    with cluster(redis_options=slow_log, flower={"password": "petals"}, background_places=JOBS) as stack:
        for name in SCRIPT_NAMES.values():
            stack.redis.script_load(linker.assemble(name)[1])
        stack.worker("shell", "default")
        last = asyncio.run(_make_long_run(stack))
        flower = stack.service("flower", "--port", port)
        _time_long_run(stack, flower.until_logged(r"http://\S+")[0], last)
        flower.stop(signal.SIGTERM)
        _start_jobs(stack)

        def ps():
            assert stack.command("ps").stdout.count("running job") == JOBS

        def page():
            assert f"of {JOBS:,}" in flower.get("/jobs?state=job").text

        time.sleep(10)  # Until the worker has looked at each new job.
        with measured(stack, "the longest command in Redis"):
            _show_timings("reprieve ps, the whole process", ps)
            stack.service("flower", "--port", port).until_logged("http://")
            flower = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("reprieve", "petals"))
            _show_timings("the Jobs page", page)

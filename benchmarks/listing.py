"""`reprieve ps` and Flower's Jobs page over 2,000 running jobs, and the longest that they hold Redis."""

import time

import httpx

from benchmarks.measuring import cluster, ms, show
from benchmarks.stalls import SCRIPT_NAMES, measured
from benchmarks.stopwatch import timings
from reprieve_scheduler.ledger import linker
from tests.support.cluster import free_port, until

RUNS, JOBS_EACH, READINGS = 200, 10, 7
JOBS = RUNS * JOBS_EACH


def _start_jobs(stack):
    client = stack.client()
    for n in range(RUNS):
        run = client.start_run(stack.folder, agent=f"agent-{n}")
        for _ in range(JOBS_EACH):
            job = run.call("shell", {"command": "exec sleep 3600"}, background=True)
        until(lambda run=run, job=job: run.get(job.id).status == "running")


def _show_timings(label, read):
    samples = []
    for _ in range(READINGS):
        time.sleep(1.1)  # So that Flower reads the ledger afresh.
        samples += timings(read, 1)
    show(f"{label}, median (worst)", f"{ms(samples):.0f} ms ({ms(samples, 1):.0f})", "1 s", max(samples) < 1)


def main():
    port, slow_log = free_port(), ["--slowlog-log-slower-than", "500"]
    with cluster(redis_options=slow_log, flower={"password": "petals"}, background_places=JOBS) as stack:
        for name in SCRIPT_NAMES.values():
            stack.redis.script_load(linker.assemble(name)[1])
        stack.worker("shell")
        _start_jobs(stack)

        def ps():
            assert stack.command("ps").stdout.count("running job") == JOBS

        def page():
            assert f"of {JOBS:,}, oldest" in flower.get("/jobs?state=job").text

        time.sleep(10)  # Until the worker has looked at each new job.
        with measured(stack, "the longest command in Redis"):
            _show_timings("reprieve ps, the whole process", ps)
            stack.service("flower", "--port", port).until_logged("http://")
            flower = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("reprieve", "petals"))
            _show_timings("the Jobs page", page)

"""Flower's Jobs page over 2,000 running jobs: its answer, Flower's other answers meanwhile, and Redis."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx

from benchmarks.measuring import cluster, ms, show
from tests.support.cluster import free_port, until

JOBS, PER_RUN, READINGS = 2000, 10, 10


def timed(flower, path):
    began = time.perf_counter()
    flower.get(path).raise_for_status()
    return time.perf_counter() - began


def main():
    jobs, port = int(sys.argv[1]) if sys.argv[1:] else JOBS, free_port()
    with cluster(flower={"password": "petals"}, background_places=jobs) as stack, ExitStack() as cleanup:
        stack.worker("default")
        client = stack.client()
        for n in range(jobs // PER_RUN):
            run = cleanup.enter_context(client.start_run(stack.folder, agent=f"agent-{n}"))
            for _ in range(PER_RUN):
                run.call("hold", {}, background=True, hard=3600)
        stack.service("flower", "--port", port).until_logged("http://")
        flower = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("reprieve", "petals"), timeout=60)
        until(lambda: f"of {jobs:,}, oldest" in flower.get("/jobs?state=job").text, 300, 1)

        stack.redis.config_set("slowlog-log-slower-than", 100)
        stack.redis.config_set("slowlog-max-len", 100_000)
        stack.redis.slowlog_reset()
        pages, others = [], []
        with ThreadPoolExecutor(1) as thread:
            for _ in range(READINGS):
                time.sleep(1.1)  # So that each reads the ledger afresh.
                page = thread.submit(timed, flower, "/jobs")
                while not page.done():
                    others.append(timed(flower, "/healthcheck"))
                    time.sleep(0.01)
                pages.append(page.result())
        held = max(entry["duration"] for entry in stack.redis.slowlog_get(100_000)) / 1000
        figure = f"{ms(pages):.0f} ms, worst {ms(pages, 1):.0f} ms"
        show(f"the page, with {jobs:,} jobs", figure, "1 s", max(pages) < 1)
        show("its size", f"{len(flower.get('/jobs').content) / 1000:.0f} KB")
        show("the slowest health check meanwhile", f"{ms(others, 1):.0f} ms")
        show("Redis's longest command", f"{held:.1f} ms")


if __name__ == "__main__":
    main()

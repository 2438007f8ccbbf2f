"""What one run's flood does to the others."""

from benchmarks.measuring import cluster, ms, show, succeeded
from benchmarks.stopwatch import timings
from tests.support.gates import sh

FLOOD = 1000


def main():
    # Without background places the flood keeps its slots, and so stays queued.
    with cluster(background_places=0) as stack:
        stack.worker("shell"), stack.worker("file")
        (stack.folder / "page").write_text("line\n" * 50)
        client = stack.client()
        flooder, other = client.start_run(stack.folder), client.start_run(stack.folder)

        def read():
            succeeded(other.call("read_file", {"path": "page"}))

        timings(read, 1000)
        idle = ms(timings(read, 1000))
        flood = [sh(flooder, f"sleep 0.1 # {n}", background=True) for n in range(FLOOD + 200)]
        waits = [succeeded(sh(other, "true")).queued_s for _ in range(15)]
        flooded = ms(timings(read, 1000))
        queued = sum(job.status == "queued" for job in flooder.jobs())
        assert queued > len(flood) / 4, "the flood drained before it was measured"
        figure = f"{ms(waits):.0f} ms ({ms(waits, 1):.0f})"
        show(
            f"wait behind {FLOOD:,} queued 100 ms calls, median (worst)", figure, "500 ms", max(waits) <= 0.5
        )
        figure = f"{idle:.2f} → {flooded:.2f} ms, {flooded / idle:.2f}×"
        show("read_file p50, idle → shell flooded", figure, "2×", flooded <= 2 * idle)

"""The longest that one command's output or saved state holds a worker's loop, under a cap on memory.

Each seeded input goes through the worker's own readers in the largest pieces that they get.
Times are CPU time.
"""

import random
import resource
import sys
import time

from benchmarks.measuring import show
from reprieve_scheduler.masking import Masker
from reprieve_workers.executors.shell import masked_values, state
from reprieve_workers.executors.shell.saved_state import LARGEST_READ, read_saved
from reprieve_workers.executors.shell.tty.screen import Screen
from reprieve_workers.executors.shell.tty.transcript import Transcript
from reprieve_workers.processes.terminal import COLUMNS, ROWS
from reprieve_workers.runtime.output_log import OutputLog
from tests.support.hostile_output import drawing, saved_state

MEMORY, TARGET = 512 * 2**20, 0.5
MASKER = Masker({f"KEY_{n}": f"made-up-key-{n:020}" for n in range(10)} | {"SAME": "a" * 16})


def timed(work, *arguments):
    began = time.thread_time()
    work(*arguments)
    return time.thread_time() - began


def on_a_terminal(generator):
    screen, log = Screen(ROWS, COLUMNS, len), OutputLog(30_000, 2**20, lambda: None, MASKER)
    transcript, data = Transcript(screen), drawing(generator, 2**17 + 8192)

    def read(piece):
        screen.feed(piece)
        log.write(transcript.take())

    return max(timed(read, piece) for piece in (data[:4096], data[4096:8192], data[8192:]))


def through_a_pipe(generator):
    log, data = OutputLog(30_000, 2**20, lambda: None, MASKER), drawing(generator, 2**20 + 2**16)

    def read(piece):
        log.feed(piece)
        log.take_unsent()

    return max(timed(read, piece) for piece in (data[: 2**16], data[2**16 :]))


def as_saved_state(generator):
    def read(data):
        changes = read_saved(data, {}, "/", {}).changes
        state.trim({}, changes, {})
        masked_values.hide({}, changes, MASKER)

    return timed(read, saved_state(generator, generator.choice([2**20 - 9999, LARGEST_READ - 9999])))


def main(inputs=300):
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for case in (on_a_terminal, through_a_pipe, as_saved_state):
        longest, seed = max((case(random.Random(seed)), seed) for seed in range(inputs))
        label = f"{case.__name__.replace('_', ' ')}: the worst of {inputs} (seed {seed})"
        show(label, f"{longest * 1000:.0f} ms", "500 ms", longest < TARGET)

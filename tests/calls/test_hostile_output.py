"""What a command prints or saves costs the worker a bounded amount. The benchmark of this name times it."""

import itertools
import json
import random

import pytest

from reprieve_workers.executors.shell import state
from reprieve_workers.executors.shell.saved_state import read_saved
from reprieve_workers.executors.shell.tty.screen import Screen
from reprieve_workers.executors.shell.tty.transcript import Transcript
from reprieve_workers.runtime.terminal_text import TerminalText
from tests.support.hostile_output import drawing, saved_state


class CountingScreen(Screen):
    """Its time passes by a millisecond each time that it looks."""

    def __init__(self):
        super().__init__(10, 30, len, itertools.count(step=0.001).__next__)
        self.drawn = 0

    def draw(self, data):
        self.drawn += len(data)
        super().draw(data)


def test_marks_piled_on_one_letter_do_not_hold_the_worker(run):
    command = r"printf 'a\xcc\x81%s' $(printf '\033[120b%.0s' {1..600}); echo; echo after"
    output = run.call("shell", {"command": command, "tty": True}).output
    assert output.startswith("á") and "\nafter\n" in output and len(output) < 200


def test_text_that_there_is_no_time_to_draw_is_kept():
    screen, text = CountingScreen(), "".join(f"é{n} " for n in range(20_000)) + "end"
    screen.feed(text.encode())
    assert Transcript(screen).take() == text and screen.drawn < len(text) / 5
    screen.feed(b"\x1b[?1049h" + b"\x1b[2S" * 5000 + b"last")
    assert "last\n[This was drawn too fast to follow" in Transcript(screen).take()


@pytest.mark.parametrize("seed", range(25))
def test_a_terminal_does_bounded_work_and_holds_a_bounded_picture(seed):
    screen = CountingScreen()
    screen.feed(drawing(random.Random(seed), 2**17))
    cells = [cell.data for row in screen.buffer.values() for cell in row.values()]
    assert screen.drawn <= 152 * 8 * screen.columns
    assert len(cells) <= (screen.lines + 1) * (screen.columns + 2) and max(map(len, cells), default=0) <= 32
    assert "\x1b" not in Transcript(screen).take()


@pytest.mark.parametrize("seed", range(25))
def test_a_pipe_holds_little_back_and_adds_nothing(seed):
    text, data = TerminalText(), drawing(random.Random(seed), 2**15)
    given = sum(len(text.feed(data[at : at + 5000])) for at in range(0, len(data), 5000))
    assert len(rest := text.end()) <= 4100 and given + len(rest) <= len(data)


@pytest.mark.parametrize("seed", range(25))
def test_any_saved_state_leaves_changes_that_fit(seed):
    changes = read_saved(saved_state(random.Random(seed), 1_200_000), {}, "/", {}).changes
    state.trim({}, changes, {})
    kept = [json.loads(value) for value in changes.values() if value.startswith('"')]
    assert len(kept) <= state.MOST_NAMES and sum(map(len, kept)) <= state.LARGEST + state.LARGEST_EXPORTED
    assert all(len(value) < state.LARGEST_ONE_EXPORTED for value in state.named(changes, "env:").values())

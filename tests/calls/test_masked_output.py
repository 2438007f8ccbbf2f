"""A call's output is masked however it is cut up, read or dropped."""

import random

from reprieve_scheduler.masking import Masker
from reprieve_workers.runtime.output_log import OutputLog

KEY, LONG = "yk-QZJXQZJXQZJXQZJXW", "Z" + "QXJ" * 40
MASKER = Masker({"key": KEY, "long": LONG, "weak": "JZ"})


def test_a_prompt_that_ends_as_a_secret_starts_is_shown_whole():
    for prompt in ("ready", "password: ", "Name:"):
        log = OutputLog(200, 200, lambda: None, MASKER)
        log.write(prompt)
        assert (log.last_line, log.take_unsent(), log.snapshot().output) == (prompt.strip(), prompt, prompt)
        log.write("?\n")
        assert log.take_unsent() == "?\n"


def test_no_reading_and_no_gap_lets_a_secret_through():
    chance = random.Random(1)
    for _ in range(300):
        whole = "".join(chance.choices([KEY, LONG, "//:JZ@h", "y", " ", "line\n"], k=chance.choice([5, 80])))
        log, sent, at = OutputLog(200, 200, lambda: None, MASKER), "", 0
        while at < len(whole):
            log.write(whole[at : (at := at + chance.choice([1, 7, 50, 400]))])
            if chance.random() < 0.1:
                sent += log.take_unsent() + "|"
                assert "JX" not in log.snapshot().output
        log.end()
        sent += log.take_unsent()
        shown = log.snapshot()
        assert not [part for part in ("JX", "XJ", "JZ", "XW") if part in sent + shown.output]
        assert shown.omitted + len(shown.output) == log.total
        if len(whole) < 200 and "|" not in sent:
            assert sent == shown.output == MASKER.text(whole)


def test_of_a_flood_only_what_is_kept_is_searched():
    searched = []

    class Counting(Masker):
        def split(self, text):
            searched.append(len(text))
            return super().split(text)

    log = OutputLog(200, 1000, lambda: None, Counting({"key": KEY}))
    for _ in range(10_000):
        log.write("x" * 99 + "\n")
    log.write(f"{KEY}\n")
    log.end()
    assert log.take_unsent().endswith("x\n[secret key]\n") and log.total in range(1_000_013, 1_000_022)
    assert sum(searched) < 2000

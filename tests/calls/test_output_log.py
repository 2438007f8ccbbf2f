from hypothesis import given
from hypothesis import strategies as st

from reprieve_workers.runtime.output_log import OutputLog

PIECES = ["plain ", "é😀", "\n", "\r\n", "\r", "\x1b[1;31m", "\x1b]0;title\x07", "\x1b[2K", "\x00"]


def logged(chunks, shown=10_000):
    log = OutputLog(shown, 100_000, lambda: None)
    for chunk in chunks:
        log.feed(chunk)
    log.end()
    return log


@given(st.lists(st.sampled_from(PIECES), max_size=40), st.integers(1, 7))
def test_where_the_pipe_splits_the_bytes_makes_no_difference(pieces, size):
    data = "".join(pieces).encode()
    whole = logged([data]).snapshot()
    assert logged([data[at : at + size] for at in range(0, len(data), size)]).snapshot() == whole
    assert not set(whole.output) & set("\r\x1b\x00\ufffd")


@given(st.lists(st.text("ab\n", max_size=30)), st.integers(2, 40))
def test_head_gap_and_tail_add_up(chunks, shown):
    text, snapshot = "".join(chunks), logged(map(str.encode, chunks), shown).snapshot()
    half = len(snapshot.output) // 2
    assert snapshot.output == text[:half] + text[half + snapshot.omitted :]
    assert len(snapshot.output) == min(shown, len(text))


def test_a_progress_bar_shows_live_and_leaves_one_line():
    log = OutputLog(100, 100, lambda: None)
    for frame in ("start\n\r10%", "\r60%"):
        log.feed(frame.encode())
        log.take_unsent()
    assert log.snapshot().output == "start\n60%"
    log.feed(b"\r100%\n")
    assert log.snapshot().output == "start\n100%\n"

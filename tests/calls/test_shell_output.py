"""A reply says when it differs from the bytes that were printed."""

import pytest

from tests.support.gates import sh


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        (r"a\r\nb\r\n", "CRLF"),
        (r"caf\xe9\n", "not UTF-8"),
        (r"caf\xc3", "not UTF-8"),
        (r"a\0b\0", "control characters"),
        (r"1,a\r2,b\r3,c\r", "overwritten"),
        (r"1,a\r2,b\n", "overwritten"),
        (r"5%%,a\r6%%,b\r", "overwritten"),
    ],
)
def test_what_was_replaced_is_named(run, printed, said):
    assert said in sh(run, f"printf '{printed}'").output


@pytest.mark.parametrize(
    "printed", [r"\e[31m\xef\xbf\xbd\e[0m\a\n", r"10%%\r100%%\n", r"\rone\rtwo\n", r"Rebasing (1/2)\rDone\n"]
)
def test_nothing_is_said_of_colours_and_progress_bars(run, printed):
    assert "[" not in sh(run, f"printf '{printed}'").output

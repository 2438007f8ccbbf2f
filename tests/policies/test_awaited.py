import pytest

from reprieve_policies.activity.awaited import last_match, line_around


@pytest.mark.parametrize(
    ("text", "output", "matches"),
    [
        ("ready", "Address already in use", False),
        ("ready", "ALREADY", False),
        ("ready", "already, and now READY", True),
        ("error", "ValueError", True),
        ("error", "IOError", True),
        ("error", "terror", False),
        ("error", "E_ERROR", True),
        ("0 errors", "Found 10 errors", False),
        ("listen", "Listening", True),
        (":3000", "localhost:3000", True),
        ("启动", "服务已启动", True),
        ("tat", "état", False),
        ("ready", "Straße already", False),
    ],
)
def test_a_text_matches_where_a_word_starts(text, output, matches):
    assert bool(last_match([text], output)) == matches


def test_only_a_match_that_ends_after_the_cursor_counts():
    assert [last_match(["done"], "ß done.", after) for after in (0, 5, 6)] == [(2, 6), (2, 6), None]


def test_the_latest_line_is_quoted_and_a_long_one_is_cut_round_the_match():
    output = f"build 1 ok\nbuild 2 failed\n{'x' * 500} ready {'y' * 500}\n"
    assert line_around(output, last_match(["ok", "failed"], output)) == "build 2 failed"
    assert line_around(output, last_match(["\nbuild"], output)) == "build 2 failed"
    quote = line_around(output, last_match(["ready"], output))
    assert "x ready y" in quote and len(quote) < 170

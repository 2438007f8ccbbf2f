"""A reply explains what would surprise a model, and nothing that would not."""

import pytest

from reprieve_workers.runtime.terminal_text import TerminalText

HEAD = b"HTTP/1.1 200 OK\r\nServer: test\r\n\r\n"


def test_pipefail_from_a_scripts_first_line_is_named_once_and_when_it_fails_a_command(run):
    def sh(command):
        return run.call("shell", {"command": command}, soft=60)

    assert "`pipefail` stays on" in sh("set -euo pipefail; echo hi").output
    assert sh("set -euo pipefail; echo hi").output == "hi\n"
    broken = sh("yes | head -1")
    assert broken.exit_code == 141 and "`set +o pipefail`" in broken.output
    assert sh("set +o pipefail; yes | head -1").output == "y\n"
    assert sh("set -o pipefail; yes | head -1").output == "y\n"


@pytest.mark.parametrize(("body", "is_noted"), [(b"a\n", False), (b"a\n" + HEAD, False), (b"a\r\n", True)])
@pytest.mark.parametrize("piece", [1, 1000])
def test_crlf_is_noted_unless_it_is_only_in_the_head_of_a_response(body, is_noted, piece):
    text, data = TerminalText(), HEAD + body
    for at in range(0, len(data), piece):
        text.feed(data[at : at + piece])
    assert bool(text.take_alterations()) == is_noted

"""Follows the tutorial as a reader would, from the point where Reprieve is installed."""

import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import REPRIEVE, ROOT, Service, clean_environment, run_to_end

BLOCK = re.compile(r"(.*?)```(\w+)\n(.*?)```", re.DOTALL)


def comparable(output):
    """Without job ids and times. The page wraps long lines."""
    output = re.sub(r"\b[0-9a-f]{14}-[0-9a-f]{12}\b", "ID", output)
    return " ".join(re.sub(r"\b\d+(\.\d+)? ?s\b", "TIME", output).split())


def press_ctrl_c(service):
    assert service.stop(signal.SIGINT) == 0, service.log


@pytest.mark.skipif(sys.platform != "linux", reason="the page shows a line that only Linux can find")
def test_each_step_prints_what_the_page_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    activated = clean_environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    (_, _, installing), *blocks = BLOCK.findall(page)
    assert "pip install" in installing
    with ExitStack() as terminals:
        for prose, language, text in blocks:
            command, _, shown = text.removeprefix("$ ").partition("\n")
            match language, command.split():
                case "python", _:
                    (tmp_path / re.findall(r"`(\w+\.py)`", prose)[-1]).write_text(text)
                case "sh", ["reprieve", *words] if not shown:
                    # Flower's port may be taken, and no step uses it.
                    words += ["--no-flower"] * (words == ["up"])
                    service = Service([*REPRIEVE, *words], tmp_path, activated)
                    terminals.callback(press_ctrl_c, service)
                    service.until_logged("Ready" if "up" in words else "is ready")
                case "console", words:
                    done = run_to_end(words, tmp_path, activated)
                    assert (done.returncode, done.stderr) == (0, "")
                    assert comparable(done.stdout) == comparable(shown)
                case _:
                    pytest.fail(f"this block was not followed:\n{text}")
    assert f"```python\n{(tmp_path / 'bank.py').read_text()}```" in page, "the reader's file was changed"

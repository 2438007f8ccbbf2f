"""Each of these takes a model one call."""

import shlex
import sys

import httpx2
import pytest

from tests.mcp_server.conftest import calls_in, over_http, text_of
from tests.support.cluster import free_port

pytestmark = pytest.mark.anyio

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
async def mcp(patient_url):
    async with over_http(patient_url) as client:
        yield client
        for line in text_of(await client.call_tool("job_list")).splitlines():
            await client.call_tool("job_cancel", {"id": line.split()[0]})


async def at_prompt(mcp, command, prompt):
    """Start a program on a terminal. Returns a function that types a line on it and gives the reply."""
    result = await mcp.call_tool("shell", {"command": command, "tty": True})
    assert "is waiting for input" in text_of(result) and text_of(result).rstrip().endswith(prompt)

    async def send(text):
        return text_of(await mcp.call_tool("job_send", {"id": calls_in(result)[0]["id"], "text": text}))

    return send


async def test_start_a_dev_server_and_return_when_it_is_ready(mcp):
    port = free_port()
    command = f"{PYTHON} -m http.server --bind 127.0.0.1 {port}"
    text = text_of(await mcp.call_tool("shell", {"command": command, "until": "serving http"}))
    assert "printed the awaited text, and is" in text and "No hard limit" in text
    assert httpx2.get(f"http://127.0.0.1:{port}/", trust_env=False).status_code == 200


async def test_send_a_line_to_pdb_and_read_its_answer(mcp, tmp_path):
    (tmp_path / "bug.py").write_text("total = 6 * 7\nbreakpoint()\nprint('after')\n")
    send = await at_prompt(mcp, f"{PYTHON} {tmp_path}/bug.py", "(Pdb)")
    assert "\n42\n" in await send("p total")
    second = await send("p total + 1")
    assert "\n43\n" in second and "\n42\n" not in second


async def test_answer_a_password_prompt(mcp):
    send = await at_prompt(
        mcp, f"{PYTHON} -c 'import getpass; print(len(getpass.getpass()), \"long\")'", "Password:"
    )
    reply = await send("open sesame")
    assert "11 long" in reply and "succeeded" in reply and "sesame" not in reply


async def test_press_ctrl_c_in_a_repl(mcp):
    send = await at_prompt(mcp, f"{PYTHON} -q", ">>>")
    reply = await send("^C")
    assert "KeyboardInterrupt" in reply and "is waiting for input" in reply

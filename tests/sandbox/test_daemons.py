"""A daemon is found among the sandbox's own sockets and terminals."""

import pytest

AGENT = """
import socket
server = socket.create_server(("127.0.0.1", 7000))
print("ready")
client = server.accept()[0]
client.send(open(client.recv(99).strip()).readline().encode())
"""


def test_an_earlier_calls_agent_that_reads_the_terminal_is_input(site):
    if not site.has_namespaces:
        pytest.skip("under Landlock alone, a command can open only its own terminal")
    with site.client.start_run(site.workspace(**{"agent.py": AGENT})) as run:
        run.call("shell", {"command": "python3 agent.py"}, until="ready")
        ask = "exec 3<>/dev/tcp/127.0.0.1/7000; echo $GPG_TTY >&3; read <&3; echo got $REPLY"
        job = run.call("shell", {"command": ask, "tty": True})
        assert (job.waiting_on.kind, job.waiting_on.process) == ("input", "python agent.py")
        run.send(job.id, "sesame")
        assert "got sesame" in run.wait(job.id, 30).output

"""Goes on with what start_runs.py and leave_waiting.py left."""

from pathlib import Path

from common import answer_with, sh

from reprieve import Client


def main(runs, waiting):
    with Client() as client:
        plain, blue = client.attach(runs["plain"]), client.start_run("blue", tenant="blue", name="kept")
        assert (blue.id, blue.tenant) == (runs["blue"], "blue")
        assert [plain.wait(id, 30).status for id in waiting["gated"]] == ["succeeded"] * 4
        assert Path("order").read_text() == "0\n1\n2\n3\n"
        assert [blue.wait(id, 30).output for id in waiting["blue"]] == ["blue hello 0\n", "blue hello 1\n"]

        assert sh(plain, "echo $LATE").output == "\n"
        assert runs["job"] in [job.id for job in plain.completions()]
        plain.ack(runs["job"])
        assert sh(plain, "echo $LATE").output == "yes\n"

        diverted = plain.wait(*waiting["diverted"], 30)
        assert diverted.value == {"letters": 4}, diverted


answer_with(main)

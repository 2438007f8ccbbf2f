"""Opens runs with what the second release added, and leaves a job with unacknowledged shell changes."""

from common import answer_with, sh, until

from reprieve import Client


def main():
    with Client() as client:
        plain, blue = client.start_run(), client.start_run("blue", tenant="blue", name="kept")
        sh(blue, "export COLOUR=blue; greet() { echo hello; }")
        job = sh(plain, "sleep 1; export LATE=yes", soft=0.2)
        until(lambda: plain.get(job.id).done)
        assert sh(plain, "echo $LATE").output == "\n"
        return {"plain": plain.id, "blue": blue.id, "job": job.id}


answer_with(main)

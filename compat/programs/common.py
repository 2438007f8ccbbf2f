import json
import sys
import time


def sh(run, command, **options):
    return run.call("shell", {"command": command}, **options)


def gated(name):
    """A command that prints a line, waits for the file `name`, and prints another."""
    return f"echo before; until [ -e {name} ]; do sleep 0.02; done; echo after"


def until(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up, "still not true after 30 s"
        time.sleep(0.02)


def until_printed(run, job):
    until(lambda: run.output(job.id).text)
    return job


def answer_with(main):
    print(json.dumps(main(*map(json.loads, sys.argv[1:]))))

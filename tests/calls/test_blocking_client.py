"""The blocking client's thread, in programs that fork, patch threads or write to a slow pipe."""

import subprocess
import sys
import time

CALL = "client.start_run().call('shell', {'command': 'echo works'}).output"


def output_of(shared, script):
    argv = [sys.executable, "-c", script]
    done = subprocess.run(argv, env=shared.environment(), capture_output=True, text=True, timeout=30)
    return done.stdout + done.stderr


def under_gevent(options):
    return f"""
from gevent import monkey; monkey.patch_all({options})
from reprieve import Client
with Client() as client:
    print({CALL}, end="")"""


def test_under_gevent_it_says_what_to_do_and_that_works(shared):
    assert "patch_all(thread=False, queue=False)" in output_of(shared, under_gevent("")).splitlines()[-1]
    assert output_of(shared, under_gevent("thread=False, queue=False")) == "works\n"


def test_closing_in_a_forked_child_leaves_the_parent_connected(shared):
    script = f"""
import os, signal, sys, warnings
from reprieve import Client
warnings.filterwarnings("ignore", ".*fork")
with Client() as client:
    {CALL}
    if os.fork() == 0:
        signal.alarm(10)
        sys.exit(0)
    print(os.wait()[1], {CALL}, end="")"""
    assert output_of(shared, script) == "0 works\n"


def test_closing_does_not_cut_a_later_write_short(shared):
    script = "from reprieve import Client; Client().close(); print('x' * 400_000, end='')"
    argv = [sys.executable, "-u", "-c", script]
    with subprocess.Popen(argv, env=shared.environment(), stdout=subprocess.PIPE) as program:
        first = program.stdout.read(1)
        time.sleep(0.4)  # A slow reader keeps the write blocked.
        assert len(first + program.stdout.read()) == 400_000

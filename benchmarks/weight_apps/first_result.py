"""Makes one call on a private stack, which then idles until the input closes."""

import sys

import psutil

from reprieve import local

own_memory = psutil.Process().memory_full_info().pss
with local() as client, client.start_run() as run:
    assert run.call("shell", {"command": "true"}).status == "succeeded"
    print(own_memory, flush=True)
    sys.stdin.read()

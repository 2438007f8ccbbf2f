"""One version's Redis, worker and caller."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.measuring import cluster
from tests.support.cluster import clean_environment
from tests.support.proxy import Proxy

SLOTS = 8


def memory(process, leaving_out=()):
    """In MB, for a process and all below it. Pages that several share are split among them."""
    family = [process, *process.children(recursive=True)]
    return sum(each.memory_full_info().pss for each in family if each.name() not in leaving_out) / 2**20


def _program(version, name, folder, env):
    argv = [version / "python", "-m", f"benchmarks.weight_apps.{name}"]
    return subprocess.Popen(
        argv, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


class Installation:
    def __init__(self, stack, worker, caller):
        self.stack, self.worker, self._caller = stack, psutil.Process(worker.pid), caller

    def ask(self, *request):
        print(json.dumps(request), file=self._caller.stdin, flush=True)
        return json.loads(self._caller.stdout.readline())

    def redis_cpu(self):
        used = self.stack.redis.info("cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]


@contextmanager
def installation(version, round_trip=0):
    """`round_trip` is the seconds between the worker and Redis. The caller is always beside Redis."""
    with ExitStack() as running:
        stack = running.enter_context(
            cluster(reprieve=[version / "reprieve"], tool_modules=["benchmarks.weight_apps.tools"])
        )
        url = stack.url
        if round_trip:
            proxy = running.enter_context(Proxy(stack.port, delay=round_trip / 2))
            url = url.replace(f":{stack.port}/", f":{proxy.port}/")
        worker = stack.worker("default", "shell", slots=SLOTS, redis_url=url)
        running.callback(worker.stop)
        caller = running.enter_context(_program(version, "caller", stack.folder, stack.environment()))
        yield Installation(stack, worker, caller)


def private_stack(version, folder):
    """Seconds from a program's start to its first result, and the MB that its stack then holds."""
    began = time.perf_counter()
    with _program(version, "first_result", folder, clean_environment()) as program:
        before = int(program.stdout.readline()) / 2**20
        seconds = time.perf_counter() - began
        time.sleep(3)  # Until any spare process has started.
        return seconds, memory(psutil.Process(program.pid)) - before

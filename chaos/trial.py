"""Runs one scenario, and gathers its evidence."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from chaos.evidence import OURS, Evidence, read_crashes, read_effects, read_redis, without_spent_queues
from chaos.faults import Faults
from chaos.processes import ProcessWatch
from chaos.stage import Stage

_LONGEST_STALL = 60


def run_trial(scenario, folder, env=None):
    """`folder` must be new. `env` is laid over the environment of workers and agents."""
    folder = folder.resolve()
    with Stage(scenario, folder, env or {}) as stage:
        watch = ProcessWatch(stage)
        stage.callback(_kill_what_is_left, watch)
        stage.start()
        with watch:
            _inflict_faults(stage)
            _wait(stage, lambda: _at_rest(stage) and not watch.living and not _sandbox_remains(stage, watch))
            # Taken while workers live, since their exit would end what they had failed to.
            leftovers, remains = [f"call {name}" for name, _ in watch.living], _sandbox_remains(stage, watch)
            _stop_everything_but_redis(stage)
            _wait(stage, lambda: not _strays(watch))
        return Evidence(
            scenario=scenario,
            journal=stage.journal.entries(),
            first_seen=watch.first_seen,
            last_seen=watch.last_seen,
            leftovers=leftovers + _strays(watch),
            sandboxes=watch.sandboxes,
            sandbox_remains=remains,
            crashes=read_crashes(stage),
            **read_effects(folder),
            **read_redis(stage.cluster.redis),
        )


def _kill_what_is_left(watch):
    for process in watch.all_of_the_trial():
        with suppress(psutil.Error):
            process.kill()


def _inflict_faults(stage):
    faults, schedule, begun = Faults(stage), stage.scenario.schedule(), []
    with ThreadPoolExecutor(len(schedule) or 1) as threads:
        for nth, (calls, name, arguments) in enumerate(schedule):
            _wait(stage, lambda calls=calls: stage.has_reached(calls))
            dice = random.Random(f"{stage.scenario.seed}/fault/{nth}")
            begun.append(threads.submit(getattr(faults, name), dice, *arguments))
    for fault in begun:
        fault.result()


def _wait(stage, condition):
    """Gives up only when agents have also stopped making calls. The checker then says what is wrong."""
    asked = give_up = None
    while not condition():
        if asked != (asked := stage.journal.calls_asked()):
            give_up = time.monotonic() + (
                stage.scenario.patience if stage.all_calls_are_asked() else _LONGEST_STALL
            )
        elif time.monotonic() > give_up:
            return
        time.sleep(0.1)


def _at_rest(stage):
    redis = stage.cluster.redis
    return (
        stage.agents_are_done()
        and not redis.exists(f"{OURS}runs", f"{OURS}outbox:")
        and not redis.keys(f"{OURS}run:*:unfinished")
        and not without_spent_queues(redis, redis.keys("reprieve.*"))
        and set(redis.hkeys(f"{OURS}workers")) == {worker.name for worker in stage.workers.values()}
    )


def _stop_everything_but_redis(stage):
    for agents in stage.agent_processes.values():
        agents.stop(signal.SIGKILL)
    for worker in stage.workers.values():
        worker.send(signal.SIGQUIT)
    for worker in stage.workers.values():
        worker.stop(signal.SIGCONT)
    for service in (*stage.every_server[-1:], *stage.receivers):
        service.stop(signal.SIGKILL)


def _sandbox_remains(stage, watch):
    return watch.parts_of_sandboxes() + [f"folder {each}" for each in stage.homes.glob("*/*")]


def _strays(watch):
    strays = []
    for process in watch.all_of_the_trial():
        with suppress(psutil.Error):
            if not (name := process.name()).startswith(("redis-", "valkey-")):
                strays.append(f"process {process.pid} ({name})")
    return strays

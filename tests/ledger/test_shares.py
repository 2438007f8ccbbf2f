"""No script's work grows with a run's size. Work is counted here, and timed in the `stalls` benchmark."""

import math
from contextlib import contextmanager

import pytest

from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Input, Piece, Report
from reprieve_scheduler.ledger.records import LandingRecord, StoredResult
from tests.ledger.scripted import ABANDON_AFTER, LEASE, LOST_AFTER, MAX_QUEUE, Rejected, ScriptedLedger

MANY, MOST_COMMANDS, MOST_BYTES = 400, 2500, 1_500_000
VALUE = "x" * 500_000


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    ledger.start_run("run")
    return ledger


@contextmanager
def in_small_scripts(ledger, most_commands=MOST_COMMANDS):
    """Looks at what each script is sent, what it answers, and how many commands it runs."""
    redis, evalsha, costs = ledger.redis, ledger.redis.evalsha, []

    def counted(*arguments):
        before = redis.info("stats")["total_commands_processed"]
        answer = evalsha(*arguments)
        commands = redis.info("stats")["total_commands_processed"] - before
        costs.append((commands, len(answer[0]) + sum(len(each) for each in arguments[2:])))
        return answer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redis, "evalsha", counted)
        yield
    assert max(commands for commands, _ in costs) <= most_commands
    assert max(size for _, size in costs) <= MOST_BYTES


def jobs(ledger, count, worker=None):
    ids = [f"c{n}-run" for n in range(count)]
    for id in ids:
        ledger.submit(id, background=True)
        if worker:
            ledger.claim(f"{id}/1", worker)
    return ids


def statuses(ledger, ids):
    return {ledger.record(id).status for id in ids}


def test_large_results_are_listed_taken_landed_and_resumed_whole(ledger):
    for id in jobs(ledger, 8, "ada"):
        ledger.finish(f"{id}/1", Report(status="succeeded"), StoredResult(value=VALUE))
    with in_small_scripts(ledger):
        listed = [ledger.list_calls("run", which, 200).calls for which in ("jobs", "completions", "recent")]
        listed.append(ledger.take_completions("run", 10, None, "nonce").calls)
        landing = LandingRecord(run="run", expiry=None, seconds_left=None, tokens_left=None, calls=listed[0])
        ledger.store_landing(landing, [])
        listed.append(ledger.read_landing("run", room=math.inf).calls)
    assert [[view.result.value == VALUE for view in views] for views in listed] == [[True] * 8] * 5


def test_a_flood_of_output_is_written_and_read_in_pages(ledger):
    (id,), text = jobs(ledger, 1, "ada"), "".join(f"{n:9}\n" for n in range(300_000))
    with in_small_scripts(ledger):
        piece = Piece(ends_at=len(text), kept=len(text))
        ledger.finish(f"{id}/1", Report(status="succeeded"), StoredResult(), text, piece)
        whole, start = ledger.read_output("run", id, 0), ledger.read_output("run", id, 0, 10)
    assert ("".join(chunk for _, chunk in whole.chunks) == text, whole.done) == (True, True)
    assert start.chunks[-1][0] < start.chars == len(text)


def test_inputs_are_read_in_pages(ledger):
    ledger.submit("c-run", interactive=True)
    for n in range(5):
        ledger.send("run", "c-run", Input(text=f"{n}{VALUE}"[:400_000] * 2, eof=False), 2**24)
    ledger.claim("c-run/1", "ada")
    pages = [ledger.read_instructions("c-run/1", 0)]
    while pages[-1].more:
        pages.append(ledger.read_instructions("c-run/1", sum(len(page.inputs) for page in pages)))
    assert [[each.text[0] for each in page.inputs] for page in pages] == [["0", "1"], ["2", "3"], ["4"]]


@pytest.mark.parametrize("ending", ["close_run", "land", "abandon", "queue limit"])
def test_many_jobs_and_children_end_in_shares(ledger, ending):
    ids = jobs(ledger, MANY // 2)
    for n in range(MANY // 4):
        ledger.start_run(f"r{n}", "run")
        ledger.submit(f"c-r{n}", background=True)
        ids.append(f"c-r{n}")
    with in_small_scripts(ledger):
        if ending == "abandon":
            ledger.redis.delete(key("due"))
            ledger.sweep(ABANDON_AFTER)
        elif ending == "queue limit":
            ledger.sweep(MAX_QUEUE)
        else:
            assert getattr(ledger, ending)("run", False) == 0
    assert statuses(ledger, ids) == {"timed_out" if ending == "queue limit" else "cancelled"}
    assert not ledger.redis.exists(key("walks"))


def test_a_closing_that_its_owner_breaks_off_starts_no_call_and_is_finished_by_the_sweep(ledger):
    ids = jobs(ledger, MANY // 2)
    assert ledger._run("close_run", int | None, run="run", force=False) is None
    waiting = next(id for id in ids if ledger.record(id).status == "queued")
    assert ledger.claim(f"{waiting}/1", "ada") is None
    ledger.sweep(1)
    assert statuses(ledger, ids) == {"cancelled"}


@pytest.mark.parametrize("how", ["retired", "silent"])
def test_a_worker_with_many_jobs_is_given_up_in_shares(ledger, how):
    ledger.beat("ada")
    ids = jobs(ledger, MANY, "ada")
    with in_small_scripts(ledger):
        if how == "retired":
            ledger.retire("ada", "died")
        for _ in range(LOST_AFTER if how == "silent" else 0):
            ledger.sweep(LEASE / 2)
    assert statuses(ledger, ids) == {"lost"}


def test_many_outputs_get_their_runs_lifetime(ledger):
    outputs = [key("output", f"c{n}-run") for n in range(4000)]
    ledger.redis.mset(dict.fromkeys(outputs, ""))
    ledger.redis.sadd(key("owned", "run"), *outputs)
    with in_small_scripts(ledger):
        ledger.close_run("run", False)
        ledger.sweep(1)
    assert ledger.redis.info("keyspace")["db0"]["expires"] == ledger.redis.dbsize()


def test_all_latency_is_read_in_pages(ledger):
    ledger.redis.zadd(key("latency_index"), {f"t|{n}": n for n in range(3000)})
    with in_small_scripts(ledger):
        assert len(ledger.read_latency()) == 3000


def test_child_runs_nest_only_so_deep(ledger):
    for n in range(100):
        ledger.start_run(f"r{n}", f"r{n - 1}" if n else "run")
    with pytest.raises(Rejected, match="nested 100 deep"):
        ledger.start_run("r100", "r99")


def test_a_new_queue_is_announced_only_to_as_many_workers_as_one_script_can_tell(ledger):
    ledger.workers = {f"w{n}": {} for n in range(60)}
    for worker in ledger.workers:
        ledger.beat(worker)
    ledger.redis.zadd(key("queues"), {f"reprieve.c@worker:{n}": ledger.now for n in range(MANY)})
    with in_small_scripts(ledger, most_commands=100):
        ledger.submit("call-run")
    assert ledger.readers_of("call-run") == list(ledger.workers)

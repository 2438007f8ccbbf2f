"""Which workers may take a call, as they come and go and its run finds a home."""

import pytest

from reprieve_policies.limits.gates import all_gates
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import Report
from reprieve_scheduler.ledger.records import StoredResult, WaitRecord
from reprieve_scheduler.results.outcome import outcome_from
from tests.ledger.scripted import LEASE, MAX_QUEUE, ScriptedLedger

CALL = "call-run"


def join(ledger, worker, offer, rules=None, **has):
    labels = {f"{kind}:{name}": True for kind, name in has.items()}
    ledger.workers[worker] = {"offer": offer, "slots": 1, "has": labels}
    ledger.publish_offer(worker, offer, ["c"], b"{}", all_gates(rules) if rules else [])
    ledger.beat(worker)


def leave(ledger, worker):
    del ledger.workers[worker]
    ledger.retire(worker, "left")


def listen(ledger, token):
    ledger.progress(token, StoredResult(), "", None, waiting=WaitRecord(kind="listening"))


def told(ledger, id):
    return str(outcome_from(ledger.read_call("run", id)))


@pytest.fixture
def ledger(redis):
    ledger = ScriptedLedger(redis)
    join(ledger, "ada", "old", host="a", disk="shared")
    join(ledger, "bob", "new", host="b", disk="shared")
    ledger.start_run("run")
    return ledger


def test_a_call_is_left_to_the_workers_that_can_take_it_even_those_that_come_later(ledger):
    ledger.submit(CALL, unfit={"old": True})
    assert ledger.readers_of(CALL) == ["bob"]
    ledger.workers["bob"]["draining"] = True
    assert ledger.readers_of(CALL) == []
    assert "no ready c worker has t with these parameters" in told(ledger, CALL)
    join(ledger, "cy", "newer")
    assert ledger.readers_of(CALL) == ["cy"]


def test_workers_hear_of_a_new_queue_with_its_first_call_and_it_goes_when_unused(ledger):
    ledger.submit(CALL)
    queue = ledger.record(CALL).queue
    assert queue in ledger.redis.lindex(key("own_queue", "ada"), 0).split()
    ledger.cancel("run", CALL, "no")
    ledger.sweep(61, ledger.workers)
    assert ledger.readers_of(CALL) == []


def test_a_message_from_a_queue_that_the_call_has_left_claims_nothing(ledger):
    ledger.submit(CALL, unfit={"old": True})
    assert not ledger.claim(f"{CALL}/1", "ada", queue=key("queue", "c") + "@")


def test_an_offer_lapses_a_minute_after_its_last_worker_unless_it_is_the_last(ledger):
    def offers_after(seconds):
        ledger.sweep(seconds, ledger.workers)
        return {name for name in ledger.read_catalog() if name.startswith("offer:")}

    leave(ledger, "bob")
    assert offers_after(59) == {"offer:old", "offer:new"}
    assert offers_after(1) == {"offer:old"}
    leave(ledger, "ada")
    assert offers_after(600) == {"offer:old"}


@pytest.mark.parametrize(("lack", "avoided"), [("tool", ["old", "new"]), ("folder", ["ada", "bob"])])
def test_a_declined_call_leaves_no_pin_and_is_refused_once_all_have_declined(ledger, lack, avoided):
    ledger.submit(CALL, affinity="shell")
    for worker, unfit, status in zip(("ada", "bob"), avoided, ("queued", "refused"), strict=True):
        assert ledger.claim(f"{CALL}/1", worker, settle=False)
        ledger.decline(f"{CALL}/1", "not here", [unfit], lack)
        assert (ledger.record(CALL).status, ledger.read_run("run").run.pins) == (status, {})


def test_a_worker_with_the_runs_disk_at_another_path_is_avoided_from_then_on(ledger):
    ledger.submit(CALL)
    ledger.claim(f"{CALL}/1", "ada")
    ledger.decline(f"{CALL}/1", "another disk is there", ["ada"], "disk")
    ledger.submit("next-run")
    assert ledger.readers_of(CALL) == ledger.readers_of("next-run") == ["bob"]


def test_a_call_that_touches_no_files_needs_no_disk(ledger):
    join(ledger, "cy", "new", disk="own")
    ledger.submit(CALL)
    ledger.claim(f"{CALL}/1", "cy")
    ledger.submit("files-run")
    ledger.submit("none-run", anywhere=True)
    assert [ledger.readers_of(id) for id in ("files-run", "none-run")] == [["cy"], ["ada", "bob", "cy"]]


@pytest.mark.parametrize("original", ["gone", "alive"])
def test_a_run_follows_its_disk_through_a_restart_but_not_to_a_copy(ledger, original):
    ledger.submit(CALL)
    ledger.claim(f"{CALL}/1", "ada")
    if original == "gone":
        leave(ledger, "ada"), leave(ledger, "bob")
    join(ledger, "cy", "new", disk="renamed")
    ledger.workers["cy"]["has"]["disk:shared"] = False
    ledger.submit("next-run")
    assert ledger.readers_of("next-run") == (["cy"] if original == "gone" else ["ada", "bob"])
    assert bool(ledger.claim("next-run/1", "cy")) == (original == "gone")
    ledger.submit("last-run")
    assert ledger.read_run("run").run.disk == ("disk:renamed" if original == "gone" else "disk:shared")
    if original == "alive":  # Or so it seemed, until the workers from before a crash were given up.
        leave(ledger, "ada"), leave(ledger, "bob")
        assert ledger.readers_of("next-run") == ["cy"] and ledger.claim("next-run/2", "cy")


def test_a_command_that_overtakes_a_queued_job_takes_the_job_with_it(ledger):
    ledger.submit("server-run", tool="shell", background=True)
    ledger.submit(CALL, tool="shell")
    assert ledger.claim(f"{CALL}/1", "bob") and not ledger.claim("server-run/1", "ada")
    assert ledger.readers_of("server-run") == ["bob"]


def test_many_jobs_spread_until_one_of_them_listens(ledger):
    for n in range(7):
        ledger.submit(f"job{n}-run", tool="shell", background=True)
    for n in range(7):
        assert ledger.claim(f"job{n}-run/1", "bob" if n == 5 else "ada")
    listen(ledger, "job5-run/1")
    ledger.submit(CALL, tool="shell")
    assert ledger.readers_of(CALL) == ["bob"]
    listen(ledger, "job6-run/1")
    ledger.finish("job5-run/1", Report(status="failed"))
    ledger.submit("next-run", tool="shell")
    assert ledger.readers_of("next-run") == ["ada"]
    ledger.finish("job6-run/1", Report(status="failed"))
    ledger.submit("last-run", tool="shell")
    assert ledger.readers_of("last-run") == ["ada", "bob"]


def test_a_draining_worker_takes_its_servers_commands_unless_its_host_has_another(ledger):
    ledger.submit("server-run", tool="shell", background=True)
    ledger.claim("server-run/1", "ada")
    listen(ledger, "server-run/1")
    ledger.workers["ada"]["draining"] = True
    ledger.submit(CALL, tool="shell")
    assert ledger.readers_of(CALL) == ["ada"]
    join(ledger, "cy", "new", host="a", disk="shared")
    ledger.beat("ada")
    assert ledger.readers_of(CALL) == ["cy"]
    leave(ledger, "cy"), leave(ledger, "ada")
    assert ledger.readers_of(CALL) == ["bob"]


@pytest.mark.parametrize(("job", "reader"), [("builds", "bob"), ("comes to listen", "ada")])
def test_a_draining_worker_takes_no_commands_for_a_job_that_does_not_serve(ledger, job, reader):
    ledger.submit("job-run", tool="shell", background=True)
    ledger.claim("job-run/1", "ada")
    ledger.workers["ada"]["draining"] = True
    ledger.submit(CALL, tool="shell")
    ledger.sweep(1, ledger.workers)
    if job == "comes to listen":
        listen(ledger, "job-run/1")
    ledger.sweep(1, ledger.workers)
    assert ledger.readers_of(CALL) == [reader]


def test_commands_do_not_wait_for_a_host_that_has_only_other_categories_left(ledger):
    ledger.workers["cy"] = {"serves": {"other": ""}, "has": {"host:a": True, "disk:shared": True}}
    ledger.beat("cy")
    ledger.submit("job-run", tool="shell", background=True)
    ledger.claim("job-run/1", "ada")
    ledger.submit(CALL, tool="shell")
    leave(ledger, "ada")
    assert ledger.readers_of(CALL) == ["bob"]


def test_a_command_that_its_jobs_host_cannot_run_moves_on_when_the_job_ends(ledger):
    ledger.submit("job-run", tool="shell", background=True)
    ledger.claim("job-run/1", "ada")
    ledger.submit(CALL, tool="shell", unfit={"old": True})
    ledger.sweep(1, ledger.workers)
    assert ledger.readers_of(CALL) == []
    ledger.finish("job-run/1", Report(status="succeeded"))
    ledger.sweep(1, ledger.workers)
    assert ledger.readers_of(CALL) == ["bob"]


def test_a_server_that_is_retried_leaves_its_host_behind(ledger):
    ledger.submit(CALL, tool="shell", idempotent=True)
    ledger.claim(f"{CALL}/1", "ada")
    listen(ledger, f"{CALL}/1")
    ledger.finish(f"{CALL}/1", Report(status="lost", error="its keeper died"))
    assert ledger.readers_of(CALL) == ["ada", "bob"]


@pytest.mark.parametrize("needs", [{"unfit": {"old": True, "new": True}}, {"affinity": "shell"}])
def test_calls_whose_run_has_expired_stop_counting_in_a_queue_that_nobody_reads(ledger, needs):
    ledger.submit("first-run", affinity="shell")
    ledger.claim("first-run/1", "ada")
    ledger.submit(CALL, **needs)
    ledger.redis.delete(key("run", "run"), key("store", "run"), key("unfinished", "run"))
    leave(ledger, "ada")
    ledger.sweep(1, ledger.workers)
    assert ledger.read_fleet(["c"]).queues["c"].depth == 0


def test_a_low_call_counts_as_normal_after_half_of_max_queue(ledger):
    ledger.submit(CALL, low=True, soft=50)
    ledger.sweep(MAX_QUEUE / 2 - 1, ledger.workers)
    assert ledger.record(CALL).queue.endswith("low")
    ledger.sweep(1, ledger.workers)
    assert not ledger.record(CALL).queue.endswith("low") and not ledger.record(CALL).promoted_by
    assert not ledger.claim(f"{CALL}/1", "ada").attempt.low


def test_a_model_is_told_which_worker_a_pinned_call_waits_for(ledger):
    ledger.submit("first-run", affinity="shell", soft=50)
    ledger.claim("first-run/1", "ada")
    ledger.submit(CALL, affinity="shell", soft=50)
    ledger.workers["ada"]["draining"] = True
    assert ledger.readers_of(CALL) == ["ada"]
    assert "worker ada, which holds its state, is busy" in told(ledger, CALL)
    assert "worker ada" in ledger.read_fleet(["c"]).queues["c"].because
    ledger.sweep(2 * LEASE, ["bob"])
    assert "worker ada, which holds its state, is unreachable" in told(ledger, CALL)

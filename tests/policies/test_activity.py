"""The decision to promote early, on plain values."""

import pytest

from reprieve_policies.activity.evidence import Channel, Process, Signs, Thread
from reprieve_policies.activity.silence import Silence, usual_silence
from reprieve_policies.activity.waits import WaitingOn, find_wait

PORT = Channel("listener", "127.0.0.1:80")
PEER = Channel("connection", "10.0.0.1:443")
CLIENT = Channel("connection", "10.0.0.2:50000", accepted=True)

PARENT, BLOCKED, RUNNING = Thread("child"), Thread("unknown"), Thread("running")
PROMPT, SERVE, FETCH = (Thread("poll", (channel,)) for channel in (Channel("input"), PORT, PEER))
SLEEP, TICK = Thread("sleep", seconds=20), Thread("sleep", seconds=0.5)
LOCK = Thread("lock", (Channel("lock", "/a.lock", holder="make (pid 7)"),))
FIFO = Thread("read", (Channel("fifo", "/queue"),))
READ_PIPE, FULL_PIPE = (Thread(state, (Channel("pipe"),)) for state in ("read", "write"))


def below_bash(*families):
    """Each argument is the threads of one process, and they are named a, b and so on."""
    named = zip("abc", families, strict=False)
    return [Process("bash", 1, (PARENT,)), *(Process(name, 2, tuple(threads)) for name, threads in named)]


@pytest.mark.parametrize(
    ("families", "expected"),
    [
        ([[PROMPT], [SLEEP]], ("input", "a", "Name:")),
        ([[LOCK]], ("lock", "a", "/a.lock, held by make (pid 7)")),
        ([[FIFO]], ("pipe", "a", "/queue")),
        ([[FULL_PIPE], [BLOCKED]], ("pipe", "a", "a full pipe")),
        ([[FULL_PIPE], [SLEEP]], ("timer", "b", None)),
        ([[READ_PIPE], [BLOCKED, BLOCKED]], ("other", "b", None)),
        ([[Thread("stopped")]], ("other", "a", "stopped by a signal")),
        ([[SERVE], [FETCH]], ("network", "b", "10.0.0.1:443")),
        ([[FETCH, SERVE]], ("network", "a", "10.0.0.1:443")),
        ([[Thread("poll", (PORT, PEER, CLIENT))]], ("listening", "a", "127.0.0.1:80")),
        ([[SERVE, FETCH, SLEEP], [Thread("read", (CLIENT,))]], ("listening", "a", "127.0.0.1:80")),
        ([[TICK, SERVE]], ("listening", "a", "127.0.0.1:80")),
        ([[SLEEP, SERVE]], ("timer", "a", None)),
        ([[BLOCKED, SLEEP]], ("timer", "a", None)),
        ([[TICK], [LOCK]], ("lock", "b", "/a.lock, held by make (pid 7)")),
    ],
)
def test_the_wait_that_explains_the_others_is_named(families, expected):
    assert find_wait(below_bash(*families), "Name: ").on == WaitingOn(*expected)


def test_a_running_thread_is_no_wait_and_no_evidence_claims_nothing():
    assert find_wait(below_bash([PROMPT, RUNNING])) is None
    assert find_wait([]).on == WaitingOn("other", None, None)


def follow(thread, signs=lambda now: Signs(), early="any", usual=0, until=60, blind=False):
    """Look every 0.1 s. Gives the time of promotion, if any, and the silence as it then stood."""
    silence = Silence(0, early, usual, blind)
    for now in (n / 10 for n in range(1, until * 10 + 1)):
        if not silence.note_signs(now, signs(now)):
            silence.note_wait(now, find_wait(below_bash([thread(now) if callable(thread) else thread])))
        if silence.verdict.promote:
            return now, silence
    return None, silence


@pytest.mark.parametrize(
    ("thread", "seconds"),
    [(PROMPT, 0.3), (SERVE, 2), (LOCK, 3), (FIFO, 3), (BLOCKED, 5), (FETCH, 8), (SLEEP, None), (TICK, None)],
)
def test_each_kind_is_promoted_after_its_own_silence_and_named_under_any_policy(thread, seconds):
    assert follow(thread)[0] == seconds
    assert follow(thread, early="input")[0] == (seconds if thread is PROMPT else None)
    promoted_at, silence = follow(thread, early=None)
    assert promoted_at is None and silence.verdict.waiting_on.process == "a"


@pytest.mark.parametrize(
    "signs",
    [
        lambda now: Signs(cpu=now / 10),
        lambda now: Signs(io=int(20_000 * now)),
        lambda now: Signs(output=int(now / 4)),
        lambda now: Signs(pids=frozenset({int(now)})),
    ],
    ids=["computing", "reading", "printing", "starting programs"],
)
def test_work_is_waited_for(signs):
    promoted_at, silence = follow(BLOCKED, signs)
    assert promoted_at is silence.verdict.waiting_on is None


def test_where_the_kernel_hides_system_calls_silence_alone_is_no_hang():
    promoted_at, silence = follow(BLOCKED, blind=True)
    assert promoted_at is silence.verdict.waiting_on is None
    assert follow(Thread("stopped"), blind=True)[0] == 5


def test_ticks_a_progress_meter_and_one_collection_are_not_work():
    assert follow(FETCH, lambda now: Signs(cpu=now / 100 + 0.1 * (now > 7), io=int(200 * now)))[0] == 8
    assert follow(lambda now: RUNNING if now % 1 == 0.5 else BLOCKED)[0] == 5
    assert follow(lambda now: RUNNING if 6 < now < 7 else FETCH)[0] == 8


def test_a_server_that_scans_for_changes_is_idle_but_one_that_compiles_is_not():
    assert follow(SERVE, lambda now: Signs(cpu=int(now) / 10))[0] == 2
    assert follow(SERVE, lambda now: Signs(cpu=now / 2))[0] is None


def test_a_starved_process_and_a_trickle_of_data_are_work():
    assert follow(lambda now: RUNNING if now <= 20 else BLOCKED)[0] == 25
    assert follow(lambda now: Thread("read", (Channel("connection", idle=max(0, now - 20)),)))[0] == 28


def test_a_wait_after_a_sleep_starts_its_own_count():
    assert follow(lambda now: SLEEP if now <= 20 else SERVE)[0] == 22


def test_a_call_that_works_again_waits_on_nothing():
    assert follow(LOCK, lambda now: Signs(output=now >= 9), early=None, until=8)[1].verdict.waiting_on
    assert not follow(LOCK, lambda now: Signs(output=now >= 9), early=None, until=9)[1].verdict.waiting_on


def test_input_ends_a_wait_until_the_call_is_seen_to_read_again():
    silence, reading = Silence(0, None), find_wait(below_bash([PROMPT]))

    def look(now, **signs):
        if not silence.note_signs(now, Signs(**signs)):
            silence.note_wait(now, reading)
        return bool(silence.verdict.waiting_on)

    assert [look(now) for now in (1, 2)] == [False, True]
    assert [look(now, inputs=1, output=9) for now in (3, 3.05, 3.1)] == [False, False, True]
    # Without an answer, it may yet be passing the input on.
    assert [look(now, inputs=2, output=9) for now in (4, 4.05, 4.1, 4.4)] == [False, False, False, True]


def test_a_usual_silence_is_sat_through_but_a_longer_one_and_a_prompt_are_not():
    learned = follow(FETCH, early=None, until=20)[1].longest
    assert (learned, follow(FETCH, usual=learned)[0], follow(PROMPT, usual=learned)[0]) == (20, 26, 0.3)
    assert (usual_silence([20]), usual_silence([20, *[0] * 9]), usual_silence([])) == (20, 0, 0)


@pytest.mark.parametrize("thread", [SLEEP, PROMPT, SERVE])
def test_sleeps_prompts_and_a_servers_life_teach_no_silence(thread):
    assert follow(thread, early=None)[1].longest == 0

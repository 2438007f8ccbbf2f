"""Spinning and polling, on plain values."""

import pytest

from reprieve_policies.activity.evidence import Channel, Process, Signs, Thread
from reprieve_policies.activity.loops import Look, Loop
from reprieve_policies.activity.novelty import News, Novelty
from reprieve_policies.activity.silence import Silence
from reprieve_policies.activity.waits import WaitingOn, find_running, find_wait, lent_by_daemon

RUNNING, PARENT, BLOCKED = Thread("running"), Thread("child"), Thread("unknown")
SERVE = Thread("poll", (Channel("listener", "127.0.0.1:80"),))


def app(*threads):
    return [Process("bash", 1, (PARENT,)), Process("app", 2, threads)]


def napping(every, state="sleep"):
    return lambda now: Thread(state, seconds=every, naps=int(now / every))


def sleeps(now):
    return [Process("bash", 1, (PARENT,)), Process("sleep", 2, (Thread("sleep", seconds=1, id=int(now)),))]


def follow(processes, signs=lambda now: Signs(), early="any", usual=0, until=60):
    """Look every 0.25 s. Gives the time of promotion, if any, what it then waited on, and the loop."""
    silence, loop = Silence(0, early), Loop(0, early, usual)
    for now in (n / 4 for n in range(1, until * 4 + 1)):
        wait = find_wait(processes(now))
        loop.note_look(now, signs(now), Look(find_running(processes(now)), wait and wait.sleeper))
        silence.note_signs(now, signs(now))
        silence.note_wait(now, wait)
        if (verdict := loop.beside(silence.verdict)).promote:
            return now, verdict.waiting_on, loop
    return None, verdict.waiting_on, loop


def spin(signs=lambda now: Signs(cpu=now), **options):
    return follow(lambda now: app(RUNNING), signs, **options)


def test_cpu_alone_is_spinning_and_is_named_under_any_policy():
    assert spin()[:2] == (10, WaitingOn("spinning", "app"))
    assert spin(early="input")[:2] == spin(early=None)[:2] == (None, WaitingOn("spinning", "app"))


@pytest.mark.parametrize("share", [1, 0.2], ids=["idle machine", "loaded machine"])
@pytest.mark.parametrize(
    "work",
    [
        lambda cpu: {"pages": int(100 * cpu)},
        lambda cpu: {"io": 8192 * int(cpu)},
        lambda cpu: {"traffic": 8192 * int(cpu)},
        lambda cpu: {"output": int(cpu)},
        lambda cpu: {"pids": frozenset({int(cpu)})},
    ],
    ids=["growing", "reading", "receiving", "printing", "starting programs"],
)
def test_cpu_with_any_other_sign_is_work(work, share):
    assert spin(lambda now: Signs(cpu=share * now, **work(share * now)))[:2] == (None, None)


def test_a_starved_process_is_given_some_cpu_before_it_is_said_to_spin():
    assert spin(lambda now: Signs(cpu=now / 8))[0] == 40


@pytest.mark.parametrize(
    ("processes", "seconds", "name"),
    [
        (lambda now: app(napping(0.5)(now)), 10.5, "app"),
        (lambda now: app(napping(1, "poll")(now)), 11, "app"),
        (lambda now: app(BLOCKED, napping(1)(now)), 11, "app"),
        (lambda now: app(napping(5)(now)), 15, "app"),
        (lambda now: app(Thread("sleep", seconds=2, naps=int(now).bit_length())), 11, "app"),
    ],
    ids=["sleep", "an event loop", "a thread", "long sleeps", "backing off"],
)
def test_waking_again_and_again_is_polling(processes, seconds, name):
    assert follow(processes)[:2] == (seconds, WaitingOn("polling", name))


def test_a_script_polls_although_it_starts_programs_that_read_and_has_started_a_server():
    def signs(now):
        return Signs(pids=frozenset({int(now)}), io=int(1e6 * now), pages=int(1000 * now), output=int(now))

    for others in ([], [Process("server", 2, (SERVE,))]):
        processes = lambda now, others=others: sleeps(now) + others  # noqa: E731
        assert follow(processes, signs)[:2] == (11, WaitingOn("polling", "bash"))


@pytest.mark.parametrize(
    ("processes", "kind"),
    [
        (lambda now: app(napping(100)(now)), "timer"),
        (lambda now: app(napping(0.5)(min(now, 5))), "timer"),
        (lambda now: app(napping(0.5)(now), SERVE), "listening"),
        (lambda now: [*app(napping(0.5, "poll")(now)), Process("test", 3, (BLOCKED,))], "other"),
        (lambda now: [*app(napping(0.1)(now)), Process("sleep", 3, (napping(100)(now),))], "timer"),
    ],
    ids=["one sleep", "left its loop", "a server", "a deadlocked child", "a sleeping child"],
)
def test_other_waits_are_not_polling(processes, kind):
    assert follow(processes, early=None)[1].kind == kind


@pytest.mark.parametrize(
    ("thread", "sign"),
    [
        (napping(0.5), "stored"),
        (napping(0.5), "traffic"),
        (lambda now: RUNNING if now % 1 else napping(1)(now), "io"),
    ],
    ids=["writing", "receiving", "mostly awake"],
)
def test_work_between_sleeps_is_not_polling(thread, sign):
    assert follow(lambda now: app(thread(now)), lambda now: Signs(**{sign: int(1e5 * now)}))[0] is None


def test_a_usual_loop_is_sat_through_but_a_longer_one_is_not():
    learned = spin(early=None, until=20)[2].longest
    assert (learned, spin(usual=learned)[0]) == (20, 26)


@pytest.mark.parametrize(
    ("first", "second", "news"),
    [
        ("retrying", "retrying", News.NONE),
        ("2026/12/30 04:11:59 down (try 9)", "2026/12/31 04:12:00 down (try 10)", News.NONE),
        ("Still creating... [50s elapsed]", "Still creating... [1m0s elapsed]", News.NONE),
        ("web  0/3  Pending  9s", "web  0/3  Pending 10s", News.NONE),
        ("12/30/2026 waiting", "12/31/2026 waiting", News.NONE),
        ("test_1 ok", "test_2 ok", News.TEXT),
        ("copied a.txt", "copied b.txt", News.TEXT),
        ("step 3/26", "step 4/26", News.PROGRESS),
        ("row 900 of 5,000", "row 1,000 of 5,000", News.PROGRESS),
        ("9.5MB / 20MB", "10.5MB / 20MB", News.PROGRESS),
        ("done: 9%", "done: 10%", News.PROGRESS),
    ],
)  # fmt: skip
def test_only_new_words_and_counters_with_a_total_are_news(first, second, news):
    novelty = Novelty()
    assert novelty.note(f"{first}\n") == News.TEXT
    assert novelty.note(f"{first}\n{second}\n") == news
    assert novelty.note(f"{first}\n{second}\n") == News.NONE


def test_each_dot_is_news_in_every_row():
    novelty, row = Novelty(), "." * 5
    for earlier in ("", f"{row}\n"):
        assert all([novelty.note(earlier + row[:dots]) for dots in range(1, 6)][1:])


def test_a_daemon_lends_only_its_running_threads_and_its_reads_of_the_terminal():
    client = app(Thread("read", (Channel("connection", "agent", far_end="socket:[7]"),)))
    assert find_wait(client).far_ends == {"socket:[7]"}

    def with_daemon(*threads):
        wait = find_wait([*client, *lent_by_daemon([Process("daemon", 0, threads)])])
        return wait and (wait.on.kind, wait.on.process)

    assert with_daemon(SERVE, napping(30)(0)) == ("network", "app")
    assert with_daemon(SERVE, RUNNING) is None
    assert with_daemon(SERVE, Thread("read", (Channel("input"),))) == ("input", "daemon")

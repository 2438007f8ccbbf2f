"""The pool's counting, with the test in the place of both of a worker's threads."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from celery.worker import state

from reprieve_workers.celery.pool import RuntimePool

SHELL, LOW, FILES = "reprieve.shell@", "reprieve.shell@low", "reprieve.default@"


def pool_of(slots, shares=()):
    pool, loop, celery = RuntimePool(slots), Mock(), Mock()
    runtime = SimpleNamespace(take=None, worker=SimpleNamespace(name="worker"))
    pool.connect(runtime, loop, celery, shares)
    pool.follow("id", SHELL, LOW, FILES)

    def take(queue):
        """Returns what ends the call."""
        pool.take(queue, {"headers": {"task": "reprieve.call", "id": "call", "shadow": "tool"}})
        return loop.call_soon_threadsafe.call_args.args[-1]

    return pool, take, celery.hub.call_soon


@pytest.mark.parametrize(
    ("slots", "shares", "queue", "was_short"),
    [
        (1, (), SHELL, True),
        (1, (), LOW, True),
        (3, (["shell"], ["default"]), SHELL, True),
        (3, (["shell"], ["default"]), FILES, False),
        (2, (), SHELL, False),
    ],
)
def test_a_freed_slot_wakes_the_intake_if_a_queue_was_waiting_for_it(slots, shares, queue, was_short):
    pool, take, wake = pool_of(slots, shares)
    idle = pool.free_slots()
    end = take(queue)
    assert (queue not in pool.free_slots()) == was_short
    end()
    assert wake.called == was_short
    assert pool.free_slots() == idle


def test_a_message_that_is_not_a_call_takes_no_slot():
    pool, _, _ = pool_of(1)
    for message in ({"headers": {"task": "other.app", "id": "x", "shadow": "y"}}, {"headers": None}, {}):
        pool.take(SHELL, message)
    assert pool.free_slots()[SHELL] == 1


def test_celery_is_given_every_message_but_never_while_one_is_being_read():
    """It may then be closing its connection."""
    pool, take, _ = pool_of(100)
    deliver = pool._celery.consumer.connection.transport._deliver
    for _ in range(40):
        take(SHELL)
    assert not deliver.called
    pool.free_slots()
    take(SHELL)
    assert deliver.call_count == 40
    pool.update_celery()
    assert deliver.call_count == 41


def test_a_call_that_has_ended_is_counted_and_not_given_to_celery():
    pool, take, _ = pool_of(2)
    before = state.total_count["reprieve.call"], state.all_total_count[0]
    take(SHELL)()
    pool.update_celery()
    assert not pool._celery.consumer.connection.transport._deliver.called
    assert (state.total_count["reprieve.call"] - 1, state.all_total_count[0] - 1) == before

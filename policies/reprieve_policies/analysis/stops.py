"""What to say of a call that hung, or that a limit stopped while it worked."""

from reprieve_policies.analysis.history import Call

# For each kind of wait: what it waits on, and the cure. No limit cures a hang: it only ends it sooner.
_WAITS = {
    "network": ("the network", "Check that peer, and give the program a timeout, as curl's --max-time does."),
    "input": (
        "input",
        "Nobody answered its prompt. Give the program its flag for no questions, or answer it.",
    ),
    "lock": ("a lock", "Stop the lock's holder, or do not run the two at once."),
    "pipe": ("a pipe", "Nothing was at the pipe's other end. Start that program, or do not open the pipe."),
    "timer": (
        "a sleep",
        'Shorten the sleep. If it is meant, pass background=True and hard="run", and if the tool has an idle '
        "limit, an idle longer than the sleep.",
    ),
    "polling": (
        "something that it polled for",
        "Check that what it awaits can happen, and give its loop a deadline.",
    ),
}
_LOOPS = {
    "spinning": "It was spinning: it used CPU, with no output, I/O or new memory.",
    "polling": "It was polling: it slept and woke, printing nothing new.",
}
_UNSEEN = (
    "It showed no work, and what it waited on was not seen. For Python, the run's page in Flower may have "
    "the line. If it is only slow, give it longer."
)


def awaited(call: Call) -> str | None:
    """Such as `the network (10.0.0.5:443)`. None if that was not seen."""
    if not call.stop or call.stop.kind not in _WAITS:
        return None
    thing = _WAITS[call.stop.kind][0]
    return f"{thing} ({call.stop.detail})" if call.stop.detail else thing


def cure_for_hang(call: Call) -> str:
    if call.stop and call.stop.kind in _WAITS:
        return _WAITS[call.stop.kind][1]
    return f"It did no work: {call.stop.detail}." if call.stop and call.stop.detail else _UNSEEN


def cure_for_cut(call: Call) -> str:
    assert call.stop
    if seen := _LOOPS.get(call.stop.kind or ""):
        return f"{seen} Look for a loop that cannot end. If it is only slow, raise {call.stop.limit}."
    if call.stop.by_caller:
        return f"Raise {call.stop.limit} in the call itself, which outranks every setting."
    return (
        f"Raise {call.stop.limit} for the tool. The suggested limits do so, unless it has been raised since."
    )

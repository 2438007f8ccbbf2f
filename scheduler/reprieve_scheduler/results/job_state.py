"""What a call that has not ended is doing, and what a model can do about it."""

import re
import textwrap

from reprieve_policies.activity.waits import LOOPS, SUSPECT_SILENCE, WaitingOn
from reprieve_policies.quantities import format_duration
from reprieve_scheduler.results.facts import CallFacts

# In characters. A model pays for a notice at every promotion, and a place in its code is worth some more.
_LONGEST_NOTICE, _LONGEST_WITH_PLACE = 198, 238
_SHORTEST_STATE, _LONGEST_DIRECTORY = 76, 28
_LONGEST_PROCESS = 30

_WAITS = {
    "input": "waits for input",
    "listening": "is listening on",
    "lock": "waits for a lock on",
    "pipe": "is blocked on",
    "network": "waits to hear from",
    "timer": "is sleeping",
    "other": "is idle",
    "spinning": "uses CPU with no output or I/O",
    "polling": "keeps waking with no new output",
}
_WAITS_WITHOUT_DETAIL = {
    "listening": "is listening",
    "lock": "waits for a lock",
    "pipe": "is blocked on a pipe",
    "network": "waits on the network",
}
RESULT_FOLLOWS = "Do not repeat it: its result will follow, or use job_wait."
WAIT_OR_CANCEL = "Use job_wait or job_cancel."


def wants_input(call: CallFacts) -> bool:
    return _kind(call) == "input"


def has_reacted(call: CallFacts) -> bool:
    """To Ctrl-C. A sleep may be part of its cleaning up."""
    return call.done or _kind(call) not in (None, "timer")


def may_be_looping(call: CallFacts) -> bool:
    """It spins or polls. So does some slow work, so this is never a reason to end it."""
    return _kind(call) in LOOPS and not _is_at_rest(call)


def may_never_end(call: CallFacts) -> bool:
    """It is serving, waiting for input, or perhaps stuck."""
    if call.activity == "unreachable":  # Either its worker returns, or the call ends lost.
        return False
    return _kind(call) != "timer" if call.waiting_on else (call.quiet_s or 0) >= SUSPECT_SILENCE


def activity(call: CallFacts, *, with_wait: bool = True) -> str:
    """For a list of jobs. `with_wait` adds what it waits on and where, which name its arguments and files."""
    return _doing(call, with_wait) + (f", at {call.where}" if with_wait and _shows_where(call) else "")


def _doing(call: CallFacts, with_wait: bool = True) -> str:
    if call.status == "queued":
        because = call.queued_because or ("waiting for a slot" if call.workers else "no worker")
        holders = with_wait and call.held_by_jobs
        return f"{because}; the {_holders(holders)}" if holders else because
    if call.activity != "quiet":
        return call.activity or ""
    if _is_at_rest(call):
        return "idle"
    wait = _because(call.waiting_on) if with_wait else ""
    if may_be_looping(call):
        return f"may be looping or just slow{wait}"
    doubt = "may be stuck, " if _may_be_stuck(call) else ""
    return f"{doubt}quiet for {format_duration(call.quiet_s or 0)}{wait}"


def under_way(call: CallFacts, printed: bool | None = None) -> str:
    """`printed` says whether its output holds the text that was waited for."""
    subject = f"Job {call.id}" if call.promoted else f"Call {call.id}"
    state, advice = _running(call, printed) if call.status == "running" else _queued(call)
    if call.same_as:
        advice = f"It repeats job {call.same_as}: use job_wait or job_cancel."
    hard = call.limits.hard
    limit = f"Hard limit: {format_duration(hard)}." if hard else "No hard limit."
    ending = " ".join(filter(None, [advice, "" if _shows_where(call) else limit])) if call.promoted else ""
    ending = f"{ending} {_directory(call)}".strip()
    longest = _LONGEST_WITH_PLACE if _shows_where(call) or call.shell_changes else _LONGEST_NOTICE
    room = longest - len(f"{subject} . {ending}")
    if _shows_where(call):
        place = f"It is at {where(call, room - min(len(state), _SHORTEST_STATE) - len('It is at . '))}. "
        ending, room = place + ending, room - len(place)
    if call.queued_because and len(state) > room:  # A reason starts with what matters most.
        state = textwrap.shorten(state, room, placeholder="…")
    text = f"{subject} {_clipped(state, room)}. {ending}".rstrip()
    if call.held_by_jobs:  # Worth the room: unless one of them is ended, the call may never start.
        text += f" The {_holders(call.held_by_jobs)}."
    for remark in _if_there_is_room(call):
        text += f" {remark}" if len(f"{text} {remark}") <= _LONGEST_NOTICE else ""
    return text


def where(call: CallFacts, room: int = 200) -> str:
    """With the test that led there. Where room is short, functions go first, and then folders."""
    frames = [frame for frame in (call.where, call.in_test) if frame]
    lines = [frame.rpartition(" in ")[0] or frame for frame in frames]
    names = [line.rpartition("/")[2] for line in lines]
    same_file = f"^{re.escape(frames[0].rpartition(':')[0])}:"
    choices = [
        ", from ".join([first, *(re.sub(same_file, "line ", test) for test in rest)])
        for first, *rest in (frames, frames[:1] + lines[1:], lines, names, names[:1])
    ]
    return next((text for text in choices if len(text) <= room), _end_of(choices[-1], room))


def _shows_where(call: CallFacts) -> bool:
    """A server or a watcher is meant to wait, unless it is a test."""
    if not call.where or call.done or _is_at_rest(call):
        return False
    return _kind(call) != "listening" or _is_in_test(call)


def _is_in_test(call: CallFacts) -> bool:
    return bool(call.in_test) or " in test" in (call.where or "")


def _directory(call: CallFacts) -> str:
    """At promotion, the run's shell follows a command that has moved."""
    if not call.shell_changes:
        return ""
    path = call.shell_changes.applied[0].removeprefix("directory ")
    return f"The shell is now in {_end_of(path, _LONGEST_DIRECTORY)}."


def _end_of(text: str, room: int) -> str:
    return text if len(text) <= room else f"…{text[len(text) - room + 1 :]}"


def _running(call: CallFacts, printed: bool | None) -> tuple[str, str]:
    after = f"after {format_duration(call.ran_s or 0)}"
    if call.activity == "unreachable":
        return "may still be running, but its worker is unreachable", RESULT_FOLLOWS
    if printed:
        advice = "Type with job_send." if wants_input(call) else "job_cancel stops it."
        return f"printed the awaited text, and is still running {after}", advice
    missing = "has not printed the awaited text, and " if printed is False else ""
    if wants_input(call):
        return f"{missing}is waiting for input", "Type with job_send."
    if _kind(call) == "listening":
        return (
            f"{missing}is still running{_because(call.waiting_on)}",
            "If it is a server, use it: job_cancel stops it.",
        )
    if _is_at_rest(call):
        return f"{missing}is still running {after}, and is idle", "job_cancel stops it."
    if may_be_looping(call):  # Some healthy work looks the same.
        return f"{missing}{_doing(call)}", WAIT_OR_CANCEL
    if _may_be_stuck(call):
        return f"{missing}{_doing(call)}", "Use job_cancel or job_wait."
    if missing:
        return f"{missing}is still running {after} ({_doing(call)})", WAIT_OR_CANCEL
    doing = "sleeping" if call.waiting_on else _doing(call)
    return f"is still running {after}, and is {doing}", RESULT_FOLLOWS


def _queued(call: CallFacts) -> tuple[str, str]:
    if call.queued_because and not (call.workers and call.promoted_by == "request"):
        return f"has not started: {call.queued_because}", WAIT_OR_CANCEL
    if not call.workers:
        fix = f"`reprieve worker --category {call.category}`"
        return f"has not started: no worker serves the {call.category} category until someone runs {fix}", ""
    if call.promoted_by == "request":
        return "is starting in the background", "Its result will follow, or use job_wait."
    return f"has not started: every {call.category} worker is busy", RESULT_FOLLOWS


def _if_there_is_room(call: CallFacts) -> list[str]:
    remarks = ["The step's deadline passed."] if call.promoted_by == "step" else []
    if call.tool == "shell" and call.promoted_by == "request" and call.status == "queued":
        remarks.append("Its cd and exports will not carry over.")
    if call.usual_s is not None and call.status == "running" and call.promoted_by != "request":
        remarks.append(f"It usually takes {format_duration(call.usual_s)}.")
    return remarks


def _holders(jobs: list[str]) -> str:
    return f"places are held by {'jobs' if jobs[1:] else 'job'} {', '.join(jobs)}"


def _kind(call: CallFacts) -> str | None:
    return call.waiting_on.kind if call.waiting_on and call.activity != "unreachable" else None


def _may_be_stuck(call: CallFacts) -> bool:
    return may_never_end(call) and _kind(call) not in ("input", "listening") and not _is_at_rest(call)


def _is_at_rest(call: CallFacts) -> bool:
    """A watcher that has printed the awaited text has nothing to do until a file changes."""
    return bool(
        call.printed
        and call.waiting_on
        and not call.waiting_on.detail
        and _kind(call) in ("other", "polling")
        and not _is_in_test(call)
    )


def _because(wait: WaitingOn | None) -> str:
    """Empty where nothing is known of the cause."""
    if not wait or not (wait.process or wait.detail):
        return ""
    process = wait.process or "it"
    process = process if len(process) <= _LONGEST_PROCESS else f"{process[: _LONGEST_PROCESS - 1]}…"
    if not wait.detail or wait.kind == "input":  # A prompt is already the output's last line.
        return f": {process} {_WAITS_WITHOUT_DETAIL.get(wait.kind, _WAITS[wait.kind])}"
    return f": {process} {'is' if wait.kind == 'other' else _WAITS[wait.kind]} {wait.detail}"


def _clipped(text: str, room: int) -> str:
    """The end is kept, because it has the file's name, the port or the lock's holder."""
    tail = room // 3
    return text if len(text) <= room else f"{text[: room - tail - 1]}…{text[-tail:]}"

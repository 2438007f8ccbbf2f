"""Prints what happened, beside what other rules would have done with the same calls."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from benchmarks.hangs.cases import BLOCKING, BUSY, ENDLESS, PATIENT, PROMPTS, Case
from benchmarks.measuring import show
from reprieve import Outcome
from reprieve_policies.limits.baseline import choose_baseline
from reprieve_policies.limits.latency_keys import latency_key
from reprieve_policies.limits.plan import plan_limits
from reprieve_policies.limits.rules import Overrides, Rules

FLAT, NO_OUTPUT, SHORT = 120, 30, 45
_RULES = f"{'activity':>18}{'quantile':>18}{'flat 120 s':>12}{'30 s silent':>13}"


@dataclass
class Trial:
    """Times are in seconds from `began`."""

    case: Case
    round: int | None
    began: float
    released: float = 0
    ended: float = math.inf
    printed: list[float] = field(default_factory=list)
    first: Outcome | None = None
    last: Outcome | None = None


def _quantile_soft(trial, trials):
    """The real policy, given the calls that had succeeded when this one began."""
    done = sorted(
        (each for each in trials if each.last and each.began + each.ended < trial.began),
        key=lambda each: each.began + each.ended,
    )
    key = latency_key("command", trial.case.command)
    own = [each.ended for each in done if latency_key("command", each.case.command) == key]
    baseline = choose_baseline("quantile", own, own, [each.ended for each in done])
    return _quantile_plan(baseline, key).soft


def _quantile_plan(baseline, key):
    shell, none = Rules().categories["shell"], Overrides()
    return plan_limits("quantile", shell, baseline, tool=none, call=none, key=key)


def _silent_at(trial):
    """When it had first gone 30 s without output, if it did."""
    gaps = pairwise([0, *trial.printed, trial.ended])
    return next((start + NO_OUTPUT for start, end in gaps if end - start >= NO_OUTPUT), math.inf)


def _pairs(trials, cases, rounds):
    by_round = {(trial.case, trial.round): trial for trial in trials}
    return [(by_round[case, 1], by_round[case, rounds]) for case in cases if (case, 1) in by_round]


def _row(name, note, activity, quantile, flat, silent):
    both = "".join(f"{cell:>9}" for cell in (*activity, *quantile))
    print(f"{name:26}{note:>10}{both}{flat:>12}{silent:>13}")


def _heading(name, note):
    print(f"\n{'':36}{_RULES}")
    _row(name, note, ("first", "later"), ("first", "later"), "", "")


def _show_healthy(trials, rounds):
    pairs = _pairs(trials, BUSY + PATIENT, rounds)

    def by_activity(trial):
        return "killed" if trial.last.status != "succeeded" else "promoted" if trial.first.promoted else "."

    def by_quantile(trial):
        return "promoted" if trial.ended > _quantile_soft(trial, trials) else "."

    _heading("healthy", "seconds")
    for pair in pairs:
        flat = "killed" if pair[0].ended > FLAT else "."
        silent = "killed" if _silent_at(pair[0]) < math.inf else "."
        _row(
            pair[0].case.name,
            f"{pair[0].ended:.1f}",
            map(by_activity, pair),
            map(by_quantile, pair),
            flat,
            silent,
        )
    print()
    runs = [trial for trial in trials if trial.round and trial.last]
    killed = sum(by_activity(trial) == "killed" for trial in runs)
    show("healthy commands killed, in all rounds", f"{killed} of {len(runs)}", "none", not killed)
    for index, when, share, target in ((0, "first", 0.1, "1 in 10"), (1, "fourth", 0, "none")):
        short = [pair[index] for pair in pairs if pair[index].ended < SHORT]
        ours, theirs = (
            sum(rule(each) == "promoted" for each in short) for rule in (by_activity, by_quantile)
        )
        figure = f"{ours} of {len(short)}; quantile {theirs}"
        show(
            f"of those under {SHORT} s, promoted the {when} time", figure, target, ours <= share * len(short)
        )
    # Above, the first calls began before any had ended. An agent usually starts with a few quick commands.
    soft = _quantile_plan(choose_baseline("quantile", [], [], [0.01] * 3), "new").soft
    short = [first for first, _ in pairs if first.ended < SHORT]
    figure = f"{sum(trial.ended > soft for trial in short)} of {len(short)}"
    show("by quantile, the first time after three quick commands", figure)


def _show_hangs(trials, rounds):
    def kind(trial):
        return trial.first.waiting_on and trial.first.waiting_on.kind

    def waits(pair):
        # Only the first round leaves every hang running for long enough to see 30 s of silence.
        quantile = [_quantile_soft(trial, trials) for trial in pair]
        return [*(trial.released for trial in pair), *quantile, FLAT, _silent_at(pair[0])]

    def row(name, note, seconds):
        cells = ["never" if each == math.inf else f"{each:.1f}" for each in seconds]
        _row(name, note, cells[:2], cells[2:4], *cells[4:])

    def mean(pairs):
        return [fmean(min(each, FLAT) for each in column) for column in zip(*map(waits, pairs), strict=True)]

    prompts, blocking, endless = (_pairs(trials, cases, rounds) for cases in (PROMPTS, BLOCKING, ENDLESS))
    every = prompts + blocking + endless
    _heading("hangs: seconds to release", "kind")
    for pair in every:
        row(pair[0].case.name, "/".join(dict.fromkeys(kind(each) or "working" for each in pair)), waits(pair))
    print(f"Means, with never counted as {FLAT} s:")
    for name, pairs in (("prompts", prompts), ("blocking", blocking), ("endless", endless), ("all", every)):
        row(f"{len(pairs)} {name}", "", mean(pairs))
    print()
    for index, when in enumerate(("no history", "history")):
        for name, pairs, target in (("a hang that blocks", blocking, 5), ("a prompt", prompts, 1)):
            seconds = mean(pairs)[index]
            show(
                f"mean release from {name}, with {when}", f"{seconds:.1f} s", f"{target} s", seconds <= target
            )
    judged = [trial for pair in prompts + blocking for trial in pair]
    right = sum(kind(trial) == trial.case.kind for trial in judged)
    show(
        "prompts and blocked hangs given the right kind",
        f"{right} of {len(judged)}",
        "9 in 10",
        right >= 0.9 * len(judged),
    )


def show_all(trials, rounds):
    print("The activity columns are run. The others are computed from the same calls' durations and output.")
    _show_healthy(trials, rounds)
    _show_hangs(trials, rounds)

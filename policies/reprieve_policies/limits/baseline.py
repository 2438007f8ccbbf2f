"""What recent calls say about how long the next will take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, quantiles
from typing import Literal

from reprieve_policies.limits.rules import Policy

# The shortest window whose p95 ignores one freak call. Longer ones lag behind a project as it changes.
WINDOW = 21
MIN_SAMPLES = 3
_MEAN_WINDOW = 20

Scope = Literal["workspace", "key", "tool"]


@dataclass(frozen=True, slots=True)
class Baseline:
    scope: Scope
    samples: int
    mean: float
    median: float
    p95: float


def percentile(values: Sequence[float], fraction: float) -> float:
    """By nearest rank, so the answer is always a duration that was really seen."""
    return sorted(values)[max(0, math.ceil(fraction * len(values)) - 1)]


def choose_baseline(
    policy: Policy, workspace: Sequence[float], key: Sequence[float], tool: Sequence[float]
) -> Baseline | None:
    """Summarise the narrowest history that has enough samples. Each history is oldest first."""
    histories: list[tuple[Scope, Sequence[float]]] = (
        [("tool", tool[-_MEAN_WINDOW:])]
        if policy == "mean"
        else [("workspace", workspace[-WINDOW:]), ("key", key[-WINDOW:]), ("tool", tool[-WINDOW:])]
    )
    for scope, samples in histories:
        if len(samples) >= MIN_SAMPLES:
            # Interpolated, because by rank the p95 of a few samples is simply the slowest.
            p95 = quantiles(samples, n=20, method="inclusive")[-1]
            return Baseline(scope, len(samples), fmean(samples), median(samples), p95)
    return None

"""The test suite that the demo's agent runs: random checks of the limit policy, for a few seconds each."""

import random
import time
import unittest
from collections.abc import Iterator

from reprieve_policies.limits.baseline import choose_baseline
from reprieve_policies.limits.categories import Category
from reprieve_policies.limits.plan import Plan, plan_limits
from reprieve_policies.limits.rules import Overrides, Rules

_SECONDS_EACH = 1.5


def _plans(call: Overrides) -> Iterator[tuple[Category, Plan]]:
    chance, categories = random.Random(1), list(Rules().categories.values())
    stop_at = time.monotonic() + _SECONDS_EACH
    while time.monotonic() < stop_at:
        samples = [chance.lognormvariate(0, 3) for _ in range(chance.randrange(60))]
        category, baseline = chance.choice(categories), choose_baseline("quantile", [], [], samples)
        yield category, plan_limits("quantile", category, baseline, tool=Overrides(), call=call)


class LimitPolicy(unittest.TestCase):
    def test_soft_limit_never_exceeds_the_default(self) -> None:
        for category, plan in _plans(Overrides()):
            self.assertLessEqual(plan.soft, category.soft)

    def test_learning_never_takes_time_from_work(self) -> None:
        for category, plan in _plans(Overrides()):
            self.assertGreaterEqual(plan.hard or 0, category.hard_floor)

    def test_a_limit_that_kills_is_never_shortened(self) -> None:
        for category, plan in _plans(Overrides(on_soft="kill")):
            self.assertEqual(plan.soft, category.soft)

    def test_a_call_may_set_its_own_limit(self) -> None:
        for _, plan in _plans(Overrides(soft=7)):
            self.assertEqual(plan.soft, 7)

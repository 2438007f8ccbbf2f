"""Random agents make a record, and it is replayed under the printed advice on a random part of it.

The players below enforce limits as the manual describes them. They share no code with the advice, and know
what the record does not: how long each call was silent, and which asked to be killed at its soft limit.
"""

import math
import tomllib
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from random import Random

from reprieve import Budget
from reprieve.report.findings import sum_up
from reprieve.report.selection import Selection
from reprieve_policies.analysis.history import Journal, Run, Step, Stop
from reprieve_policies.limits.rules import Rules
from reprieve_scheduler.dispatch.catalog import Catalog
from tests.report.test_diagnosis import call

SEEDS, NEVER, MIN_USEFUL = range(250), math.inf, 1
AGENTS, TENANTS = ("builder", "reader", None), ("a", "b")


def advise(dice, journal, settings):
    journal.assemble_runs()
    middle = dice.choice(list(journal.runs.values())).started
    narrowed = [{}, {"agent": "builder"}, {"tenant": "a"}, {"since": middle}, {"until": middle}]
    selection = Selection(**{"until": 10**9} | dice.choice(narrowed))
    return sum_up(selection.narrow(journal), journal, Catalog(Rules(**settings), {}), selection)[
        "suggestions"
    ]


@dataclass
class Work:
    tool: str
    seconds: float
    silence: float
    queued: float
    background: bool
    kill: bool


def random_work(dice):
    tool = dice.choice(["shell", "run.exec", "grep", "grep"])
    seconds = NEVER if dice.random() < 0.1 else dice.lognormvariate(1, 1.8)
    silence = seconds * dice.choice([0.01, 1])
    return Work(tool, seconds, silence, dice.choice([0, 0, 3]), dice.random() < 0.03, dice.random() < 0.1)


def random_settings(dice):
    choices = {"soft": [4, 50], "hard": [10, 400], "idle": [5, 300], "on_soft": ["kill"]}
    tools = {
        tool: {name: dice.choice(values) for name, values in choices.items() if dice.random() < 0.25}
        for tool in ("shell", "grep")
    }
    return {
        "tools": tools,
        "categories": {name: {"hard_floor": dice.choice([20, 200])} for name in ("shell", "search")},
    }


def limits_of(work, settings):
    """`run.exec` takes the settings of `shell`, under its own."""
    like, category, soft = ("grep", "search", 60) if work.tool == "grep" else ("shell", "shell", 120)
    hard = 10**5 if work.background else settings["categories"][category]["hard_floor"]
    return (
        {"soft": soft, "hard": hard, "idle": NEVER}
        | settings["tools"][like]
        | settings["tools"].get(work.tool, {})
    )


def play_call(work, settings, at=0):
    rule = limits_of(work, settings)
    soft, hard, idle = rule["soft"], rule["hard"], rule["idle"]
    kills = (work.kill or rule.get("on_soft") == "kill") and not work.background
    ends = {None: work.seconds, "hard": hard, "soft": soft - work.queued if kills else NEVER}
    ends["idle"] = idle if work.silence >= idle else NEVER
    limit = min(ends, key=ends.get)
    promoted = (
        "request" if work.background else "soft" if not kills and work.queued + ends[limit] > soft else None
    )
    made = call(
        at + work.queued, ends[limit], work.tool, submitted=at, soft=soft, hard=hard, promoted_by=promoted
    )
    if not limit:
        return made
    stop = Stop("hung" if work.seconds == NEVER else "working", limit, idle=min(work.silence, ends[limit]))
    return made._replace(
        status="timed_out", clock=f"{'idle' if limit == 'idle' else 'tool'}:{work.tool}", stop=stop
    )


def test_no_suggested_limit_would_have_stopped_a_call_that_succeeded():
    seen = Counter()
    for seed in SEEDS:
        dice, journal, successes = Random(seed), Journal(), []
        earlier, settings = random_settings(dice), random_settings(dice)
        for number in range(dice.randint(4, 20)):
            work, id = random_work(dice), f"r{number}"
            journal.runs[id] = Run(id, number * 1000, dice.choice(AGENTS), tenant=dice.choice(TENANTS))
            made = play_call(work, earlier if number < 3 else settings, number * 1000)
            journal.calls.append(made._replace(id=f"c-{id}"))
            successes += [work] * (made.status == "succeeded")
        advised = {
            kind: {name: dict(table) for name, table in tables.items()} for kind, tables in settings.items()
        }
        for kind, tables in tomllib.loads(advise(dice, journal, settings)["toml"]).items():
            for name, table in tables.items():
                advised[kind].setdefault(name, {}).update(
                    {key: int(text[:-1]) for key, text in table.items()}
                )
                seen.update(table.keys())
        for work in successes:
            # Today's settings may already stop an early success, but never by a limit that was suggested.
            if stop := play_call(work, advised).stop:
                assert limits_of(work, advised)[stop.limit] == limits_of(work, settings)[stop.limit], seed
    assert min(seen[name] for name in ("soft", "hard", "idle", "hard_floor")) >= 3, seen


@dataclass
class Turn:
    thinking: float
    tokens: int
    calls: list
    child: "Task | None" = None


@dataclass
class Task:
    id: str
    agent: str | None
    budget: Budget
    turns: list = field(default_factory=list)


def random_task(dice, id, budgets, depth=0):
    agent = f"helper{depth}" if depth else dice.choice(AGENTS)
    if agent not in budgets or dice.random() < 0.15:
        limits = {"wall": [15, 60, 900], "steps": [3, 8, 90], "tokens": [300, 900], "step": [2, 6, 200]}
        given = {name: dice.choice(values) for name, values in limits.items() if dice.random() < 0.4}
        given |= {
            "calls_per_step": dice.choice([None, 2, 50]),
            "reserve": 0.3 if depth else dice.choice([0, 0.2]),
        }
        budgets[agent] = Budget(**given)
    task = Task(id, agent, budgets[agent])
    for number in range(dice.choice([1, 2, 2, 3, 12])):
        calls = [
            (f"{number}.{n}-{id}", dice.lognormvariate(-1, 1.5)) for n in range(dice.choice([0, 1, 1, 3, 7]))
        ]
        child = (
            random_task(dice, f"{id}.{number}", budgets, depth + 1)
            if depth < 2 and dice.random() < 0.12
            else None
        )
        task.turns.append(Turn(dice.expovariate(1), dice.randint(0, 80), calls, child))
    return task


class Player:
    """`advised` holds budgets that replace those of the agents' tasks."""

    def __init__(self, advised=()):
        self.advised, self.journal, self.now, self.successes = dict(advised), Journal(), 1, set()

    def play(self, task, tenant, parent=None, wall=NEVER, steps=NEVER, tokens=NEVER):
        """The last three are what the parent has left. Returns as much of the task as was done."""
        given = {
            name: value
            for name, value in asdict(self.advised.get(task.agent, task.budget)).items()
            if value is not None
        }
        inherited = {
            name: parent.budget[name]
            for name in ("step", "calls_per_step")
            if parent and name in parent.budget
        }
        budget, done = inherited | given, replace(task, turns=[])
        run = self.journal.runs[task.id] = Run(
            task.id, self.now, task.agent, parent and parent.id, budget=budget, tenant=tenant
        )
        deadline = self.now + min(wall, budget.get("wall", NEVER)) * (1 - budget["reserve"])
        tokens = min(tokens, budget.get("tokens", NEVER)) * (1 - budget["reserve"])
        steps = min(steps, budget.get("steps", NEVER))
        for turn in task.turns:
            out = {"run_wall_clock": self.now >= deadline, "run_token_cap": run.tokens + 1 > tokens + 1e-6}
            out["run_step_cap"] = run.step_count >= steps
            run.clock = run.clock or next((clock for clock in out if out[clock]), None)
            if run.clock:
                break
            run.step_count, run.tokens = run.step_count + 1, run.tokens + turn.tokens
            step = Step(run.id, run.step_count, self.now, 0, 0, None)
            self.now += turn.thinking
            done.turns.append(Turn(turn.thinking, turn.tokens, []))
            for id, seconds in turn.calls:
                step = self.call(run, step, id, seconds, deadline, tokens, done.turns[-1].calls)
            if turn.child and not run.clock:
                left = max(0, deadline - self.now), steps - run.step_count, max(0, tokens - run.tokens)
                done.turns[-1].child = self.play(turn.child, tenant, run, *left)
                run.step_count += self.journal.runs[turn.child.id].step_count
                run.tokens += self.journal.runs[turn.child.id].tokens
            seconds = self.now - step.started
            late = "step_deadline" if seconds >= budget.get("step", NEVER) else None
            self.journal.steps.append(step._replace(seconds=seconds, clock=step.clock or late))
        run.closed = self.now
        self.successes |= set() if run.clock else {run.id}
        return done

    def call(self, run, step, id, seconds, deadline, tokens, made):
        objections = {
            "run_wall_clock": deadline - self.now <= MIN_USEFUL,
            "run_token_cap": run.tokens + 1 > tokens + 1e-6,
            "step_deadline": self.now - step.started >= run.budget.get("step", NEVER),
            "step_call_cap": step.calls >= run.budget.get("calls_per_step", NEVER),
        }
        clock = next((clock for clock in objections if objections[clock]), None)
        ran = 0 if clock else min(seconds, deadline - self.now)
        facts = {"status": "refused", "started": None, "ran": None} if clock else {}
        if not clock:
            made.append((id, ran))
            step = step._replace(calls=step.calls + 1)
            if ran < seconds:
                clock, facts = "run_wall_clock", {"status": "timed_out"}
        self.journal.calls.append(call(self.now, ran, id=id, step=step.number, clock=clock, **facts))
        self.now += ran
        if not clock:
            self.successes.add(id)
        elif clock.startswith("run_"):
            run.clock = run.clock or clock
        else:
            step = step._replace(clock=step.clock or clock)
        return step


def test_no_suggested_budget_would_have_stopped_a_run_or_call_that_succeeded():
    seen = Counter()
    for seed in SEEDS:
        dice, first, budgets = Random(seed), Player(), {}
        tasks = [random_task(dice, f"r{number}", budgets) for number in range(dice.randint(3, 16))]
        record = [first.play(task, dice.choice(TENANTS)) for task in tasks]
        rows = advise(dice, first.journal, {})["budgets"]
        again = Player((row["agent"], eval(row["python"])) for row in rows)
        for task in record:
            again.play(task, None)
        assert not first.successes - again.successes, (seed, rows)
        seen.update((name, words.split()[0]) for row in rows for name, words in row["changes"].items())
    assert len(seen) == 2 + 3 * 3 and min(seen.values()) >= 3, seen

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprieve import Budget
from reprieve_policies.limits.baseline import choose_baseline
from reprieve_policies.limits.latency_keys import command_name, latency_key
from reprieve_policies.limits.plan import plan_limits
from reprieve_policies.limits.rules import Overrides, Rules, ToolRule

RULES = Rules()
NONE = Overrides()


def category_of(tool, rules=RULES):
    return rules.rule_for(tool, ToolRule()).category


def plan(tool, samples, policy="quantile", own=NONE, call=NONE, **options):
    baseline = choose_baseline(policy, samples, [], samples)
    return plan_limits(policy, RULES.categories[category_of(tool)], baseline, tool=own, call=call, **options)


@pytest.mark.parametrize(
    ("tool", "category", "soft", "floor", "ceiling"),
    [
        ("multi_file_read", "file", 60, 120, 300),
        ("code_search", "search", 60, 120, 300),
        ("notebook_edit", "edit", 30, 60, 300),
        ("lsp_hover", "lsp", 60, 120, 300),
        ("web_search", "web", 120, 240, 300),
        ("mcp__issues__get", "mcp", 120, 1200, 3600),
        ("git_status", "git", 60, 1200, 3600),
        ("mobile_device", "browser", 180, 1200, 3600),
        ("shell", "shell", 120, 1200, 3600),
        ("anything", "default", 120, 1200, 3600),
    ],
)
def test_the_category_table(tool, category, soft, floor, ceiling):
    cold = plan(tool, [0.01, 0.01])
    assert (category_of(tool), cold.soft, cold.hard) == (category, soft, floor)
    assert plan(tool, [10_000] * 3).hard == ceiling


@pytest.mark.parametrize(
    ("tool", "samples", "soft"),
    [
        ("read_file", [0.05] * 5, 10),
        ("grep", [0.05], 60),
        ("web_fetch", [20] * 5, 120),
        ("web_fetch", [120] * 5, 300),
        ("mcp__a__b", [3] * 5, 120),
        ("read_file", [500] * 30 + [0.05] * 20, 10),
    ],
)
def test_the_mean_policy(tool, samples, soft):
    assert plan(tool, samples, "mean").soft == soft


def test_the_quantile_policy():
    assert [plan(tool, [0.01] * 9).soft for tool in ("grep", "edit_file", "git_log")] == [2, 10, 10]
    assert 20 < plan("shell", [20] * 9).soft < 60
    assert plan("shell", [115] * 9).soft == 120
    assert (plan("shell", [400] * 9).soft, plan("shell", [400] * 9).hard) == (2, 2000)


def test_the_activity_policy():
    durations = (0.01, 10, 400)
    assert [plan("shell", [seconds] * 9, "activity").soft for seconds in durations] == [15, 30, 120]
    assert (plan("shell", [], "activity").soft, plan("git_log", [30] * 9, "activity").soft) == (50, 60)
    rules = Rules(policy="activity")
    assert [rules.policy_for(name) for name in ("shell", "git", "default", "search")] == [
        *["activity"] * 3,
        "quantile",
    ]
    assert rules.policy_for("default", has_own_processes=False) == "quantile"


def test_under_activity_a_key_never_borrows_from_other_commands():
    others = choose_baseline("activity", [], [], [0.01] * 9)
    new = plan_limits("activity", RULES.categories["shell"], others, tool=NONE, call=NONE, key="make")
    assert new.soft == 50


def test_which_waits_promote_early():
    assert plan("shell", [], "activity").early == "any"
    assert plan("shell", [], "activity", call=Overrides(soft=9)).early == "input"
    assert plan("shell", [], "activity", own=Overrides(soft=9)).early == "input"
    assert plan("shell", [], "quantile").early is plan("shell", [], "mean").early is None
    for samples in ([], [0.01] * 9):
        killing = plan("shell", samples, "activity", call=Overrides(on_soft="kill"))
        assert (killing.soft, killing.early) == (120, None)


def test_the_narrowest_history_with_enough_samples_wins():
    few, many = [1.0] * 2, [5.0] * 20
    histories = [(many, many, many), (few, many, many), (few, few, many)]
    assert [choose_baseline("quantile", *each).scope for each in histories] == ["workspace", "key", "tool"]


def test_precedence():
    own = Overrides(soft=5, hard=50)
    assert (plan("grep", [], own=own).soft, plan("grep", [], own=own, call=Overrides(soft=1)).soft) == (5, 1)
    assert plan("grep", [], own=own, background=True).hard == 50
    assert plan("grep", [], background=True).hard is plan("grep", [], call=Overrides(hard="run")).hard is None


def test_the_most_specific_mapping_wins():
    tools = {"mcp__db__*": {"category": "search"}, "mcp__db__drop": {"category": "edit"}}
    rules = Rules(tools=tools, categories={"gpu": {"tools": ["mcp__gpu__*", "grep"]}})
    names = ["mcp__db__find", "mcp__db__drop", "mcp__gpu__run", "grep", "mcp__x__y"]
    assert [category_of(name, rules) for name in names] == ["search", "edit", "gpu", "gpu", "mcp"]


@given(st.sampled_from(["grep", "edit_file", "shell", "web_fetch"]), st.lists(st.floats(0, 1e5), max_size=80))
def test_learning_stays_within_the_categorys_bounds(tool, samples):
    category, learned = RULES.categories[category_of(tool)], plan(tool, samples)
    assert 2 <= learned.soft <= category.soft
    assert category.hard_floor <= learned.hard <= category.hard_ceiling
    assert plan(tool, samples, call=Overrides(on_soft="kill")).soft == category.soft


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("git status -s", "git status"),
        ("git -C 'a b' --no-pager log", "git log"),
        ("cd crate && RUST_LOG=1 timeout -s KILL 30 cargo +nightly test --all | tail", "cargo test"),
        ("source .venv/bin/activate\n# run them\n/usr/bin/python3.11 -m pytest tests/a.py", "pytest"),
        ("uv run --with x pytest -q", "pytest"),
        ("(cd web; npm run build)", "npm run build"),
        ("bash -c 'make -j 4 test'", "make test"),
        ("python scripts/train.py --fast", "python train.py"),
        ("python -c 'print(1)'", "python"),
        ("grep -r secret .", "grep"),
        ("echo 'unclosed", "echo"),
        ("cd somewhere", ""),
    ],
)
def test_a_commands_key(command, key):
    assert latency_key("command", command) == key


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("git add -A && git commit -m 'a; b' && git push", "git add + git commit + git push"),
        ("cd web && npm ci >/dev/null 2>&1; echo built; npm test 2>&1 | tail -5", "npm ci + npm test + tail"),
        ("cat > a.py <<'END'\n" + "import os; secret()\n" * 500 + "END\npython a.py", "cat + python a.py"),
        ("make -j$(nproc) all # then; stop", "nproc + make all"),
        ("for n in 1 2; do pytest -k $n || break; done", "for + pytest + break"),
        ("until curl -s localhost; do sleep $((1 + 1)); done", "until + curl + sleep"),
        ("if [[ -e a && -e b ]]; then make; else cargo build; fi", "make + cargo build"),
        ("bash -c 'ls; make test' &> 'a log'", "ls + make test"),
        ("ls " + "a " * 1500 + "; make", "ls + ..."),
        ("echo hello", "echo"),
        ("source env.sh", "source"),
        ("$CC a.c", "bash"),
    ],
    ids=lambda text: text[:30],
)
def test_a_compound_commands_key(command, key):
    assert latency_key("command", command, compound=True) == key


def test_long_compound_commands_keep_keys_of_their_own():
    start = "; ".join(f"program{n}" for n in range(20))
    assert len({latency_key("command", f"{start}; {end}", compound=True) for end in ("ls", "make")}) == 2


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["/usr/bin/curl", "-H", "Authorization: secret"], "curl"),
        (["/a/bin/python3.11", "/a/bin/pip", "install", "x"], "pip install"),
        (["python3", "-m", "http.server", "8000"], "python -m http.server"),
        (["python3", "-u", "app/manage.py", "runserver"], "python manage.py"),
        (["bash", "--norc", "-c", "read x"], "bash"),
        (["npm view left-pad"], "npm view"),
        ([""], "?"),
    ],
)
def test_a_process_is_named_without_its_arguments(argv, name):
    assert command_name(argv) == name


def test_a_fetchs_key_is_its_host_without_a_login():
    assert latency_key("host", "https://user:pw@Example.com:8443/a?b") == "example.com:8443"


@given(st.sampled_from(["command", "host"]), st.text() | st.just("env " * 2000), st.booleans())
def test_any_text_has_a_short_key(kind, text, compound):
    assert len(latency_key(kind, text, compound=compound)) <= 80


@pytest.mark.parametrize(
    "field", [{"wall": 0}, {"step": "soon"}, {"steps": 1.5}, {"tokens": -1}, {"reserve": 1}]
)
def test_a_bad_budget_names_its_field(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        Budget(**field)

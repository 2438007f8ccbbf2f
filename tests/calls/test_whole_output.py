import json
import re
import shutil
import signal
import stat
import subprocess

import pytest

from reprieve import UsageError
from reprieve.adapters import call_tool
from tests.support.cluster import REPRIEVE, Cluster, until
from tests.support.gates import gated, printed, sh

KEY = "sk-" + "a1b2c3d4" * 4
SMALL = {"output_chars": 200, "output_kept": 2000, "output_logged": "300KB", "output_logged_total": "700KB"}


def numbered(count):
    return "".join(f"é {n}\n" for n in range(1, count + 1))


def printing(count):
    return f"seq {count} | sed 's/^/é /'"


def ask(run, name, **arguments):
    return call_tool(run, name, arguments).text


def logs_in(folder):
    return sorted(folder.glob("*.log"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    with Cluster(folder, output_folder=str(folder / "logs"), **SMALL) as cluster:
        cluster.first = cluster.worker(env={"MY_API_KEY": KEY})
        cluster.logs = folder / "logs"
        yield cluster


@pytest.fixture
def tight(small, tmp_path):
    with small.client().start_run(tmp_path) as run:
        yield run


def test_the_middle_of_a_long_output_is_read_searched_and_advised(run):
    call, whole = sh(run, printing(400_000)), numbered(400_000)
    assert "cursor=8000 reads them …]\n[Its pattern searches" in call.text and call.log_cut is None
    everything = run.output(call.id)
    assert (everything.text == whole, everything.omitted, everything.done) == (True, 0, True)
    assert run.output(call.id, 1_234_567, limit=100).text == whole[1_234_567:][:100]

    found, start = run.output(call.id, pattern=r" 12345\d$"), whole.index("é 123448\n")
    rows = [f"{n}{':' if 123450 <= n < 123460 else '-'}é {n}" for n in range(123448, 123462)]
    assert found.text.splitlines() == [f"-- cursor={start}", *rows] and found.done
    assert run.output(call.id, tail=2).text == "é 399999\né 400000\n"
    assert run.output(call.id, tail=300_000).text == whole[whole.index("é 100001\n") :]
    assert re.findall(r"(\d+):", run.output(call.id, pattern="777$", tail=2).text) == ["398777", "399777"]
    assert ask(run, "job_output", id=call.id, pattern="FAILED") == "[No line matches.]"
    assert "no longer kept" not in ask(run, "job_output", id=call.id, cursor=8000)


@pytest.mark.parametrize("count", [20, 250, 20_000])
def test_paging_through_matches_gives_what_grep_does(tight, count):
    call, cursor, rows = sh(tight, printing(count)), 0, []
    pattern = "(3|55)$" if count < 1000 else "(333|5555)$"
    for _ in range(20):
        page = tight.output(call.id, cursor, pattern=pattern, limit=600)
        rows, cursor = rows + re.findall(r"(?m)^\d+:.*", page.text), page.cursor
        if page.done:
            break
    grep = subprocess.run(["grep", "-nE", pattern], input=numbered(count), text=True, capture_output=True)
    assert rows == grep.stdout.splitlines()


def test_a_running_job_is_searched_and_a_line_that_has_not_ended_is_not_passed(tight, tmp_path):
    command = gated(before=f"{printing(5000)}; printf FAI", after="echo LED; sleep 600")
    job = tight.call("shell", command, background=True)
    printed(tight, job, "FAI")
    first = tight.output(job.id, pattern="FAILED|é 9$")
    assert re.findall(r"\d+:.*", first.text) == ["9:é 9"] and not first.done
    (tmp_path / "gate").touch()
    printed(tight, job, "FAILED")
    assert tight.output(job.id, first.cursor, pattern="FAILED").text.endswith("5001:FAILED\n")
    assert tight.wait(job.id, 30, until="É 2500").printed


@pytest.mark.parametrize("before", [1000, 3_000_000])
def test_a_match_in_a_huge_line_is_shown(run, before):
    filler = f"head -c {before} /dev/zero | tr '\\0' x"
    call = sh(run, f"{filler}; printf ' needle '; {filler}; echo; echo last")
    assert re.search(r"(?m)^1:…x+ needle x+…$", run.output(call.id, pattern="needle").text)
    assert "\n2:last\n" in run.output(call.id, pattern="last").text
    assert run.output(call.id).text == f"{'x' * before} needle {'x' * before}\nlast\n"


@pytest.mark.parametrize("count", [5, 5000])
def test_patterns_mean_the_same_in_redis_and_on_disk(tight, count):
    call = sh(tight, f"echo {'a' * 60}! --flag; {printing(count)}")
    assert tight.output(call.id, pattern="(a+)+$").text == ""
    assert "1:a" in tight.output(call.id, pattern="--flag").text
    assert "2:é 1\n" in tight.output(call.id, pattern="(?i)^É 1$").text
    for bad, cause in [("f(", "unclosed group"), ("(?=a)", "look-around"), ("(a{999}){999}", "size limit")]:
        with pytest.raises(UsageError, match=cause):
            tight.output(call.id, pattern=bad)
    assert "unclosed group" in ask(tight, "job_output", id=call.id, pattern="f(")


@pytest.mark.parametrize("bad", [{"pattern": 5}, {"pattern": "a\nb"}, {"pattern": "x" * 1001}, {"tail": 0}])
def test_a_bad_selection_is_named(run, bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        run.output("any", **bad)


def test_a_slow_pattern_is_stopped(run, monkeypatch):
    call = sh(run, "seq 150000 | tr -d '\\n'")
    monkeypatch.setattr("reprieve_scheduler.dispatch.line_search.SECONDS", 0.3)
    with pytest.raises(UsageError, match="use a simpler pattern"):
        run.output(call.id, pattern=r"([0-4]?[0-9]{1,90}){200}\B[a-z]")


def test_a_log_is_masked_and_private(small, tight):
    call = sh(tight, "for n in $(seq 3000); do echo $n $MY_API_KEY; done")
    (log,) = small.logs.glob(f"{call.id}*.log")
    assert log.read_text() == "".join(f"{n} [secret MY_API_KEY]\n" for n in range(1, 3001))
    assert [stat.S_IMODE(each.stat().st_mode) for each in (small.logs, log)] == [0o700, 0o600]
    with small.client().start_run(tight.workspace) as other, pytest.raises(UsageError, match="no call"):
        other.output(call.id, pattern="1")


def test_what_is_past_the_limit_is_said_to_be_gone_and_the_end_keeps_its_numbers(tight):
    call = sh(tight, printing(200_000))
    assert "only some. The rest are gone: its log reached the limit output_logged" in call.text
    found = tight.output(call.id, pattern=" (9000|100000|199999)$")
    assert re.match(rf"\[… {found.omitted:,} characters were not searched.*output_logged", found.text)
    assert re.findall(r"\d+:é.*", found.text) == ["9000:é 9000", "199999:é 199999"]
    assert tight.output(call.id).omitted == found.omitted
    assert tight.output(call.id, tail=50_000).text.startswith("[… earlier characters omitted, and no longer")
    assert ask(tight, "job_output", id=call.id, pattern="zzz").endswith("part that was searched.]")


def test_the_oldest_logs_make_room(small, tight):
    calls = [sh(tight, printing(30_000)) for _ in range(4)]
    assert sum(each.lstat().st_size for each in small.logs.iterdir()) <= 700 * 1024
    assert [bool(tight.output(call.id).omitted) for call in calls] == [True, True, False, False]
    found = tight.output(calls[0].id, pattern=" (2|29999)$").text
    assert "its log was removed" in found.splitlines()[0]
    assert re.findall(r"\d+:é.*", found) == ["2:é 2", "29999:é 29999"]


def test_a_job_whose_log_made_room_while_it_was_quiet_says_so_in_its_result(small, tight):
    job = sh(tight, f"{printing(30_000)}; until [ -e gate ]; do sleep 0.05; done", until="é 30000")
    for _ in range(3):
        sh(tight, printing(30_000))
    sh(tight, "touch gate")
    assert "gone: its log was removed to make room" in str(tight.wait(job.id, 30))


def test_a_log_outlives_its_worker_and_goes_with_its_result(cluster, tmp_path):
    stack = cluster(output_folder=str(tmp_path / "logs"), retention=3, **SMALL)
    first = stack.worker()
    with stack.client().start_run(tmp_path) as run:
        call = sh(run, printing(5000))
        first.stop(signal.SIGKILL)
        found = run.output(call.id, pattern=" (2500|5000)$")
        assert "a worker that is not running" in found.text.splitlines()[0] and "5000:é 5000" in found.text
        stack.worker()
        assert run.output(call.id).text == numbered(5000)
    until(lambda: not logs_in(tmp_path / "logs"))
    assert not stack.redis.keys(f"*run:{run.id}")


def test_a_full_disk_loses_only_the_log(cluster, tmp_path):
    if not shutil.which("bwrap") or subprocess.run(["bwrap", "--dev-bind", "/", "/", "true"]).returncode:
        pytest.skip("it needs a mount namespace")
    logs = tmp_path / "logs"
    logs.mkdir()
    small_disk = [
        "bwrap",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--size",
        "200000",
        "--tmpfs",
        str(logs),
    ]
    stack = cluster(reprieve=[*small_disk, *REPRIEVE], output_folder=str(logs), **SMALL)
    stack.worker()
    with stack.client().start_run(tmp_path) as run:
        call = sh(run, printing(30_000))
        assert call.status == "succeeded" and call.output.endswith("é 30000\n")
        assert "disk was full" in call.text
        assert "disk was full" in run.output(call.id, pattern="é").text.splitlines()[0]


def test_the_command_line_has_both(small, tight):
    call = sh(tight, printing(5000))
    shown = small.command("output", call.id, "--pattern", "00$", "--tail", 1, "--json")
    assert re.findall(r"\d+:é.*", json.loads(shown.stdout)["text"]) == ["5000:é 5000"]

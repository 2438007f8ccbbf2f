"""Which frame a call is said to be at."""

import pytest

from reprieve_policies.activity.stacks import Frame, ProcessStacks, Stack, locate

LIB = "/usr/lib/python3.12/"
TEST = "/ws/tests/test_io.py:41:test_read"


def stack(*frames, kind="main", running=False):
    parts = (frame.split(":") for frame in frames)
    return Stack(kind, tuple(Frame(file, int(line), name) for file, line, name in parts), running=running)


def located(*processes, root="/ws"):
    return locate([ProcessStacks(1, "python", 0, "sleeping", True, stacks) for stacks in processes], [root])


@pytest.mark.parametrize(
    "foreign",
    [
        "/ws/.venv/lib/python3.12/site-packages/requests/api.py",
        "/ws/.python/lib/python3.13t/threading.py",
        "/ws/.tox/py/lib64/python3.9/queue.py",
        "/ws/node_modules/node-gyp/gyp/main.py",
        "/ws2/app.py",
        "<string>",
    ],
)
def test_what_is_installed_in_or_beside_the_workspace_is_not_its_own(foreign):
    assert located([stack(f"{foreign}:1:get", TEST)]) == ("tests/test_io.py:41 in test_read", None)
    assert located([stack(f"{foreign}:1:get")]) is None


def test_an_environments_program_is_not_own_code_but_a_projects_is():
    library = "/ws/env/lib/python3.12/site-packages/pytest/main.py:1:main"
    assert located([stack(library, "/ws/env/bin/pytest:8:<module>")]) is None
    assert located([stack(library, "/ws/bin/manage:8:<module>")]).frame == "bin/manage:8 in <module>"


def test_a_workspace_may_itself_be_an_installed_package():
    root = f"{LIB}site-packages/app"
    assert located([stack(f"{root}/a.py:1:f")], root=root).frame == "a.py:1 in f"


def test_a_thread_that_runs_says_more_than_the_test_that_waits_for_it():
    spinning = stack("/ws/app.py:5:spin", kind="thread", running=True)
    assert located([stack(TEST), spinning]) == ("app.py:5 in spin", "tests/test_io.py:41 in test_read")
    assert located([stack(TEST), spinning._replace(running=False)]).frame.startswith("tests/")


def test_a_child_says_more_only_if_its_parent_waits_for_it():
    child = [stack("/ws/server.py:9:serve")]
    assert located([stack(f"{LIB}subprocess.py:1:wait", TEST)], child).frame == "server.py:9 in serve"
    pool = stack(f"{LIB}threading.py:1:wait", f"{LIB}multiprocessing/pool.py:1:get", TEST)
    assert located([pool], child).frame == "server.py:9 in serve"
    assert located([stack(f"{LIB}socket.py:1:recv", TEST)], child).frame.startswith("tests/")


def test_an_idle_forked_worker_is_not_at_the_line_that_forked_it():
    idle = stack(f"{LIB}multiprocessing/pool.py:1:worker", f"{LIB}multiprocessing/process.py:1:run", TEST)
    assert located([idle]) is None

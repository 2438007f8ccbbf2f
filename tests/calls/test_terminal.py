import shlex
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprieve_workers.executors.shell.tty.keys import keys_for
from reprieve_workers.executors.shell.tty.screen import Screen
from reprieve_workers.executors.shell.tty.transcript import Transcript
from tests.support.cluster import until
from tests.support.gates import printed, sh

PYTHON = shlex.quote(sys.executable)


def start(run, command):
    return run.call("shell", {"command": command, "tty": True}, background=True)


def answer(run, job, text, ending):
    """What the job prints after `text` is sent, once that ends in `ending`."""
    cursor = run.output(job.id).cursor
    run.send(job.id, text)
    return until(lambda: (new := run.output(job.id, cursor).text).endswith(ending) and new)


def test_a_repl_answers_is_interrupted_and_ends_with_its_input(run):
    job = start(run, f"{PYTHON} -q")
    printed(run, job, ">>> ")
    assert answer(run, job, "6 * 7", "42\n>>> ") == "6 * 7\n42\n>>> "
    long = repr("x" * 300)
    assert answer(run, job, long, "\n>>> ") == f"{long}\n{long}\n>>> "
    answer(run, job, "print('spinning'); any(False for _ in iter(int, 1))", "\nspinning\n")
    assert "KeyboardInterrupt" in answer(run, job, "\\x03", "\n>>> ")
    run.send(job.id, "import time; time.sleep(0.3)", eof=True)
    assert run.wait(job.id, 30).status == "succeeded"


def test_a_password_is_read_from_the_controlling_terminal_and_not_echoed_or_kept(run, shared):
    ask = "import getpass; print(len(getpass.getpass()))"
    job = start(run, f"read -p 'User: ' name; {PYTHON} -c '{ask}' </dev/null; echo $name")
    printed(run, job, "User: ")
    answer(run, job, "me", "Password: ")
    run.send(job.id, "hunter2")
    assert run.wait(job.id, 30).output == "User: me\nPassword: \n7\nme\n"
    stored = shared.redis.hvals(f"reprieve:v1:run:{run.id}:store")
    assert stored and "hunter2" not in "".join(stored)


def test_answers_sent_together_each_wait_for_their_prompt(run):
    job = start(run, "read -sp 'One: ' a; sleep 0.15; read -sp 'Two: ' b; echo ${#a} ${#b}")
    printed(run, job, "One: ")
    run.send(job.id, "secret\nhidden!")
    assert run.wait(job.id, 30).output == "One: Two: 6 7\n"


def test_ctrl_c_ends_a_command_as_in_a_terminal(run):
    job = start(run, f"{PYTHON} -c 'import time; print(1); time.sleep(600)'; echo went on")
    printed(run, job, "1")
    run.send(job.id, "\x03")
    done = run.wait(job.id, 30)
    assert done.exit_code == 130 and "went on" not in done.output


def test_a_line_longer_than_the_kernel_holds_arrives_whole(run):
    job = start(run, "stty -echo; echo ready; wc -c")
    printed(run, job, "ready")
    run.send(job.id, "x" * 100_000, newline=False, eof=True)
    assert run.wait(job.id, 30).output.split() == ["ready", "100000"]


@pytest.mark.skipif(not shutil.which("less"), reason="needs less")
def test_a_full_screen_program_is_read_as_its_screen(run):
    job = start(run, "seq 500 >numbers; LESS= less numbers; echo after")
    printed(run, job, "\n39\n")
    heading, *rows = answer(run, job, "G", "(END)\n").splitlines()[-41:]
    assert heading.startswith("[Screen") and rows == [*map(str, range(462, 501)), "(END)"]
    run.send(job.id, "q")
    assert run.wait(job.id, 30).output.endswith("(END)\nafter\n")


def test_a_terminal_loses_no_output_and_leaves_no_trace_in_the_shell(run):
    outcome = run.call("shell", {"command": "A=$TERM; seq 2000; printf end", "tty": True})
    assert outcome.output.split("\n") == [*map(str, range(1, 2001)), "end"]
    assert sh(run, "echo $A $TERM; [ -t 1 ] || echo pipe").output == "xterm dumb\npipe\n"


@pytest.mark.parametrize(
    ("sent", "keys"),
    [
        *(
            (spelling + "\n", "\x03")
            for spelling in ["\x03", "\\x03", "\\u0003", "\\003", "^C", "Ctrl+c", "C-c"]
        ),
        ("\\x1b:wq\n", "\x1b:wq\r"),
        ("\\e[B\n", "\x1b[B"),
        ("\n", "\r"),
        ("a\r\nb\n", "a\rb\r"),
        ('print("\\x03")\n', 'print("\\x03")\r'),
        ("^Cat\n", "^Cat\r"),
        ("\\x\n", "\\x\r"),
    ],
)
def test_text_becomes_keys(sent, keys):
    assert keys_for(sent) == keys


def transcribed(*drawings, rows=4, columns=10):
    """The text added after each drawing."""
    screen = Screen(rows, columns, lambda _: None)
    transcript = Transcript(screen)
    return [
        screen.feed(each if isinstance(each, bytes) else each.encode()) or transcript.take()
        for each in drawings
    ]


@pytest.mark.parametrize(
    ("drawings", "added"),
    [
        (["> ", "\x1b[1G\x1b[0J> 1\x1b[4G", "\r\n"], ["> ", "1", "\n"]),
        (["> ", "\r\n> "], ["> ", "\n> "]),
        (["10%", "\r20%", "\r\x1b[Kdone\r\n"], ["10%", "\n20%", "\ndone\n"]),
        (["?\r\n> a\r\n  b\r\n", "\x1b[2A  a\r\n> b\r\n"], ["?\n> a\n  b\n", "  a\n> b\n"]),
        (["old\r\n\x1b[H\x1b[2J\x1b[3Jnew"], ["old\nnew"]),
        (["\x1b[38:5:1m\x1b[?4m\x1b[>4;2m\x1bP+q\x1b\\a\u200db\x1b[2b\x1b(0q\x1b(B"], ["abbb─"]),
        (
            ["$ ", "\x1b[?1049h\x1b[Ha\x1b[3Hb", "\x1b[H\x1b[M", "\x1b[?1049lok"],
            [
                "$ ",
                "\n[Screen, with the cursor at row 3, column 2:]\na\n\nb\n",
                "[Screen, with the cursor at row 1, column 1:]\n\nb\n",
                "ok",
            ],
        ),
    ],
)
def test_drawings_become_text(drawings, added):
    assert transcribed(*drawings) == added


@given(st.lists(st.text("abé中", max_size=25), max_size=40), st.integers(1, 30) | st.integers(100, 500))
def test_plain_lines_come_out_whole_however_they_wrap_scroll_and_arrive(lines, size):
    data = "".join(f"\x1b[1m{line}\x1b[0m\r\n" for line in lines).encode()
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    assert "".join(transcribed(*pieces)) == "".join(f"{line}\n" for line in lines)


PARAMETERS = st.sampled_from(
    ["", "0", "2", "3", "6", "99999", "1;2", "3;1", "1;2;3", "?6", "?7", "?1049", "4"]
)
SEQUENCES = st.tuples(st.just("\x1b["), PARAMETERS, st.sampled_from("@ABCDEFGHJKLMPSTXbcdfhlmnr")).map(
    "".join
)


@given(st.lists(SEQUENCES | st.text("ab中\u0301\r\n\t\b\x9b") | st.sampled_from(["\x1b7", "\x1b8", "\x1bM"])))
def test_no_sequence_breaks_the_screen_or_reaches_the_text(drawings):
    assert not set("".join(transcribed(*drawings))) & set("\x1b\r;?")

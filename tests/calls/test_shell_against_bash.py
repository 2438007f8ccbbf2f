"""Seeded commands get the replies that one long-lived bash gives, or a reply that says what was left out."""

import os
import random
import re
import shlex
import subprocess

import pytest

from tests.support.gates import sh

SEEDS = range(int(os.environ.get("SHELL_SEEDS", "10")))
VALUES = [
    "1",
    "''",
    "'a  b'",
    r"$'x\ny'",
    r"""'q"$`\'""",
    r"$'\xff\x01\e\\E\''",
    "é中",
    "'*'",
    "-n",
    '"${A-}"',
]
CHANGES = """
cd {dir} ~ cd {dir} ~ cd - ~ cd -P {dir} ~ pushd {dir} ~ pushd {dir} ~ pushd -n {dir} ~ popd
pushd +1 ~ dirs -c
{name}={value} ~ {name}+={value} ~ export {name}={value} ~ export {name} ~ export -n {name} ~ unset {name}
declare -l {name}={value} ~ declare -x {name} ~ read -r {name} <<<{value} ~ for {name} in 1 2; do :; done
L=({value} {value}) ~ L+=({value}) ~ L[7]={value} ~ export L ~ unset L ~ declare -A M; M[k{value}]={value}
declare -i N; N+=2 ~ declare -n R=A ~ unset -n R ~ export COLUMNS=99 ~ unset COLUMNS
unset TERM ~ PS1={value} ~ export PS2={value} ~ unset PATH
export PATH=/usr/bin:/bin ~ CDPATH=$TOP ~ unset CDPATH
{function}() {{ echo {value} "$@"; }} ~ {function}() ( local A={value}; false ) ~ export -f {function}
export -fn {function} ~ unset -f {function} ~ alias {alias}={value} ~ unalias {alias} ~ unalias -a
umask 077 ~ umask 002 ~ umask g+w ~ ulimit -n 200 ~ ulimit -Sn 100 ~ ulimit -Hn 300
ulimit -c 0 ~ ulimit -Sf 0 ~ ulimit -f 9 ~ ulimit -St 500 ~ ulimit -St unlimited
ulimit -Sv 900000 ~ ulimit -s 4096
set {sign}o pipefail ~ set {sign}o noclobber ~ set {sign}f ~ set {sign}a ~ set {sign}P ~ set {sign}B
shopt -s {shopt} ~ shopt -u {shopt} ~ false | true ~ echo {value} 2>&1 >/dev/null ~ (cd /; A=inner; exit 4)
"""
# These last as long as their command, which is what whoever goes on to do something wants of them.
SETTINGS = """
set -e ~ set -u ~ set -eu ~ set -E ~ set -T ~ set -o posix ~ set -- x y ~ IFS=:
readonly FIXED=1 ~ exec 7</dev/null ~ exec 2>/dev/null
trap 'echo bye $?' EXIT ~ trap 'echo bye; exit 9' EXIT ~ trap 'echo failed' ERR ~ trap '' INT
"""
ENDINGS = """
echo done ~ false ~ exit ~ exit 0 ~ exit 3 ~ false; exit ~ false || exit 5 ~ exit 6 >&2
leave() {{ local {name}=local; exit 2; }}; leave
"""
ABRUPT_ENDINGS = "exec /bin/echo replaced ~ builtin exit 1 ~ kill -9 $BASHPID"
LOOK = (
    "pwd; dirs -l -p; echo $OLDPWD; umask; ulimit -Sa; ulimit -Ha; shopt -p; set +o; alias; "
    "for each in A B C L M N R COLUMNS TERM PS1 PS2 PATH CDPATH; do declare -p $each 2>/dev/null; done; "
    "unset each; declare -f f g.h; /usr/bin/printenv A B C L N COLUMNS; /bin/bash -c 'declare -f f g.h'; :"
)


class Commands:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def __getitem__(self, kind):
        return self.random.choice(
            {
                "dir": ['"$TOP"', '"$TOP/a"', '"$TOP/b c"', '"$TOP/link"'],
                "name": "ABC",
                "value": VALUES,
                "function": ["f", "g.h"],
                "alias": ["ll", "la"],
                "sign": "--+",
                "shopt": ["extglob", "nullglob", "globstar", "lastpipe", "sourcepath"],
            }[kind]
        )

    def one_of(self, choices):
        return self.random.choice(re.split(" ~ |\n", choices.strip())).format_map(self)

    def changes(self):
        count = self.random.randint(1, 6)
        return "; ".join(f"{{ {self.one_of(CHANGES)}; }} 2>/dev/null || :" for _ in range(count))


class LongLivedBash:
    def __init__(self, process):
        self.process = process
        self.run("shopt -s expand_aliases")

    def run(self, command):
        self.process.stdin.write(f"eval {shlex.quote(command)} </dev/null; printf '\\0%s\\n' $?\n".encode())
        self.process.stdin.flush()
        output = b""
        while b"\0" not in output:
            line = self.process.stdout.readline()
            assert line, f"bash ended at: {command}"
            output += line
        text, _, code = output.decode(errors="replace").partition("\0")
        return text, int(code)


def reply(run, command):
    """The output and exit code, and the notes apart."""
    outcome = sh(run, command)
    text, *notes = re.split(r"\n\[(?=[A-Z].*\.\]\n)", outcome.output)
    return (text, outcome.exit_code), " ".join(notes)


@pytest.mark.parametrize("seed", SEEDS)
def test_commands_do_what_they_would_in_one_bash(run, tmp_path, seed):
    (tmp_path / "a/deep").mkdir(parents=True)
    (tmp_path / "b c").mkdir()
    (tmp_path / "link").symlink_to("a/deep")
    commands, history = Commands(seed), []
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash", "--norc"], cwd=tmp_path, **streams) as process:
        bash = LongLivedBash(process)
        # A worker has its own limit on files, terminal type and so on.
        start = (
            f"TOP={tmp_path}; cd .; ulimit -n 500; export TERM=dumb PATH=/bin:/usr/bin; unset COLUMNS LINES"
        )
        sh(run, start), bash.run(start)
        for _ in range(8):
            setting, changes, kind = commands.one_of(SETTINGS), commands.changes(), commands.random.random()
            if "posix" in setting and re.search(r"g\.h|ulimit -f", changes):
                continue  # These mean something else in that mode.
            ending = commands.one_of(ABRUPT_ENDINGS if kind > 0.9 else ENDINGS)
            command = setting if kind < 0.15 else f"{setting if kind > 0.4 else ':'}; {changes}; {ending}"
            history.append(command)
            ours, notes = reply(run, command)
            # Whatever ends the command must not end this bash, so a copy of it gives the reply.
            theirs = bash.run(f"{{ (eval {shlex.quote(command)}) 2>&1; }} 2>/dev/null")
            assert comparable(ours) == comparable(theirs), "\n".join(history)
            if kind < 0.15:
                assert "only for this command" in notes, "\n".join(history)
            elif "not kept" in notes:
                assert kind > 0.9, "\n".join(history)
            else:
                bash.run(f"{{ {changes}; }} >/dev/null")
            assert comparable(reply(run, LOOK)[0]) == comparable(bash.run(LOOK)), "\n".join(history)


def comparable(reply):
    """Without the control characters that follow the stray byte in one of the values."""
    text, code = reply
    return re.sub("\ufffd.*", "", text) + f"exit code {code}"

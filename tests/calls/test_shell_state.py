import shlex
import sys

import pytest

from tests.support.gates import sh


def test_cwd_and_variables_belong_to_the_run(client, run, tmp_path):
    sh(run, "mkdir sub; cd sub; export A=1 B=$'two\\nlines' GONE=x")
    assert sh(run, "echo x >>f; unset GONE; exit 3").exit_code == 3
    assert (tmp_path / "sub/f").read_text() == "x\n"
    assert sh(run, 'pwd; echo "$A $B ${GONE-unset}"').output == f"{tmp_path}/sub\n1 two\nlines unset\n"
    with client.start_run(tmp_path) as other:
        assert sh(other, "pwd; echo $A").output == f"{tmp_path}\n\n"


@pytest.mark.parametrize(
    "prelude",
    [
        "set -euxo pipefail",
        "trap 'echo bye' EXIT",
        "set -a",
        "set -a -o posix",
        "exec 3>f 4>f",
        "set -o posix",
        "set -T; trap 'echo step' DEBUG",
        "printf() { :; }; declare() { :; }; eval() { :; }; read() { :; }; alias shopt=false",
        "alias builtin=false for=false if=false",
        "IFS=e; readonly name=1; PATH=/bin:/usr/bin",
    ],
)
def test_state_is_saved_whatever_the_command_does_to_its_shell(run, tmp_path, prelude):
    first = sh(run, f"{prelude}; mkdir sub; cd sub; export A=1; B=2; f() {{ echo $B; }}")
    second = sh(run, "pwd; f; env")
    assert second.output.startswith(f"{tmp_path}/sub\n2\n") and "\nA=1\n" in second.output
    assert "__reprieve" not in first.output + second.output


@pytest.mark.parametrize("background", [False, True])
def test_nothing_runs_in_place_of_a_directory_that_is_gone(run, tmp_path, background):
    sh(run, "mkdir sub; cd sub; rmdir ../sub")
    assert "is gone" in run.wait(sh(run, "touch stray", background=background).id, 30).error
    assert sh(run, "pwd; ls").output == f"{tmp_path}\n"


def test_variables_too_large_to_keep_are_reported(run):
    assert "Not kept for the next command: BIG." in sh(run, "export BIG=$(printf %3000000s x)").output
    assert sh(run, "echo ${#BIG}").output == "0\n"


def test_state_saved_in_part_is_not_taken_for_the_whole(run):
    sh(run, "export A=old")
    cut_short = sh(run, "export A=new; printf -v B %11000000s x; export B")
    assert cut_short.status == "succeeded" and "were not kept" in cut_short.output
    assert sh(run, "echo $A ${#B}; ls -d /").output == "old 0\n/\n"


def test_functions_saved_in_part_are_not_taken_for_all_of_them(run):
    sh(run, "z() { echo last; }")
    cut_short = sh(run, "export A=1; a() { :; }; printf -v big %11000000s x")
    assert "functions, aliases and unexported variables were not kept" in cut_short.output
    assert sh(run, "z; echo $A; type -t a").output == "last\n1\n"


def test_a_virtual_environment_is_activated_and_deactivated(run, tmp_path):
    look = 'echo "$PATH|${VIRTUAL_ENV-}"; type -t deactivate'
    before = sh(run, look).output
    sh(run, f"{shlex.quote(sys.executable)} -m venv --without-pip .venv && source .venv/bin/activate")
    assert sh(run, "command -v python; echo $PS1").output == f"{tmp_path}/.venv/bin/python\n(.venv)\n"
    assert sh(run, "deactivate").status == "succeeded"
    assert sh(run, look).output == before


LIBRARY = r"""
shopt -s extglob
declare -A VERSIONS=([lts]='v 20' ["a\"b"]=$'x\ny')
declare -i USES=0
readonly HOME_OF_IT=/opt
LIST=(one 'two words') ODD=$'it\'s "$x" \\ \xff\ndeclare -- FAKE="1"\n' EMPTY=
manager.use() {
  case $1 in +([0-9])) echo number;; *) export CURRENT=${VERSIONS[$1]};; esac
  USES+=1
  cat <<END
}
other ()
END
}
shared() { echo "from a child"; }; export -f shared
alias say='echo "it'\''s"' echo='echo -e' lines='echo a
echo b'
"""


def test_what_a_sourced_file_defines_carries_over(run, tmp_path):
    (tmp_path / "library.sh").write_text(LIBRARY)
    assert sh(run, "source library.sh").output == ""
    assert sh(run, "manager.use 12").output == "number\n}\nother ()\n"
    sh(run, "manager.use lts")
    assert sh(run, 'say "$CURRENT" $USES "${LIST[1]}" ${EMPTY-unset} ${FAKE-unset}').output == (
        "it's v 20 2 two words unset\n"
    )
    assert sh(run, "lines; bash -c shared; printenv USES LIST").output == "a\nb\nfrom a child\n"
    assert sh(run, 'kept=$ODD; source library.sh; [ "$kept" = "$ODD" ]').status == "succeeded"


def test_unset_unalias_and_unexport_carry_over(run):
    sh(run, "f() { :; }; g() { :; }; export -f g; alias a=ls; V=1; export E=2; shopt -s nullglob")
    sh(run, "unset -f f g; unalias a; unset V; export -n E; shopt -u nullglob")
    assert sh(run, "type -t f g a; echo ${V-unset} $E no*; printenv E").output == "unset 2 no*\n"
    sh(run, "export E")
    assert sh(run, "printenv E").output == "2\n"


def test_a_command_that_changes_nothing_stores_nothing(run, shared):
    sh(run, "[[ a =~ a ]]; echo $RANDOM $SECONDS | cat; getopts a x -a; unset x; ls")
    assert set(shared.redis.hvals(f"reprieve:v1:run:{run.id}:shell")) <= {"null"}


def test_state_is_bounded_and_what_is_left_out_is_named(run):
    sh(run, "big=old")
    assert "Not kept for the next command: big." in sh(run, "big=$(printf %1100000s x); small=1").output
    assert sh(run, "echo ${big-unset} $small").output == "unset 1\n"


def test_only_so_many_names_are_kept(run):
    outcome = sh(run, "export KEPT=1; for n in {1000..2499}; do declare v$n=1; done; unset n")
    assert "Not kept for the next command: v1000," in outcome.output
    assert sh(run, "echo $KEPT $v2499; compgen -v v | wc -l").output.split() == ["1", "1", "999"]


def test_a_subshell_that_runs_the_exit_trap_saves_no_state(run, tmp_path):
    sh(run, 'mkdir sub; (eval "$(trap -p EXIT)"; cd sub; export WHOSE=child); export WHOSE=parent')
    assert sh(run, "echo $PWD $WHOSE").output == f"{tmp_path} parent\n"


def test_a_bash_that_is_given_all_functions_saves_no_state(run):
    sh(run, 'bash -c "$(declare -f); export WHOSE=child; exit"; export WHOSE=parent')
    assert sh(run, "echo $WHOSE").output == "parent\n"


def test_a_run_whose_bash_starts_in_posix_mode_keeps_its_state(client, tmp_path):
    with client.start_run(tmp_path, env={"POSIXLY_CORRECT": "1"}) as run:
        assert sh(run, "cd /usr; A=1; PWD=/; exit").output == ""
        assert sh(run, "echo $PWD $A").output == "/usr 1\n"


def test_killing_a_command_that_has_only_just_forked_leaves_the_state_whole(run):
    before = sh(run, "env").output
    for round in range(20):
        sh(run, f"export ROUND=child; sleep 0.05 & kill $!; wait; export ROUND={round}")
        assert sh(run, "echo $ROUND; unset ROUND; env").output == f"{round}\n{before}"


@pytest.mark.parametrize(
    ("setting", "use", "output"),
    [
        ("umask 077", "touch f; ls -l f | cut -c-10", "-rw-------\n"),
        ("ulimit -n 50; ulimit -Sn 40", "ulimit -Sn; ulimit -Hn", "40\n50\n"),
        ("set -o pipefail", "false | true; echo $?", "1\n"),
        ("set -C", "echo 1 >f; { echo 2 >f; } 2>/dev/null; cat f", "1\n"),
        ("cd /; pushd /usr; pushd /etc", "popd; popd", "/usr /\n/\n"),
        ("cd /usr; export A=1; trap 'rm -f $t' EXIT; exit 0", "echo $PWD $A", "/usr 1\n"),
        ("A=1; f() { local A=2 B=3; C=4; exit; }; f", "echo $A $B $C", "1 4\n"),
        ("f() { local -r A=2; local -n B=C; B=4; g; }; g() { local C; exit; }; f", "echo $A $B $C", "4\n"),
    ],
)
def test_a_setting_holds_for_the_next_command(run, setting, use, output):
    assert "[" not in sh(run, setting).output
    assert sh(run, use).output == output


@pytest.mark.parametrize("limit", ["-f 0", "-n 16", "-u 1", "-s 512"])
def test_state_is_still_saved_under_a_limit(run, limit):
    assert sh(run, f"ulimit {limit}").output == sh(run, "cd /usr; export A=1").output == ""
    assert sh(run, f"echo $PWD $A; ulimit {limit[:2]}").output == f"/usr 1\n{limit[3:]}\n"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("set -euo pipefail", "`set -o errexit`, `set -o nounset`"),
        ("# strict\nset -x\ncd /usr && export A='x; y' # done\n", "`set -o xtrace`"),
        ("echo 'trap : ERR' >lib; source lib", "`trap`"),
        ("IFS=,", "`IFS`"),
        ("export POSIXLY_CORRECT=1", "`set -o posix`"),
        ("declare -r A=1", "`readonly`"),
        ("exec 3>f", "`exec`"),
        ("set -- a", "`set --`"),
    ],
)
def test_a_command_that_only_sets_what_cannot_carry_over_says_so(run, command, named):
    assert f"only for this command: {named}." in sh(run, command).output


@pytest.mark.parametrize(
    "command", ["set -e; true", "set +e", "trap : EXIT; ls; cd .", "exec true", "IFS=, :"]
)
def test_nothing_is_said_of_a_setting_that_was_used(run, command):
    assert sh(run, command).output == ""


@pytest.mark.parametrize("ending", ["exec true", "kill -9 $$", "set -e; trap : EXIT; false"])
def test_a_command_that_could_not_save_its_state_says_so(run, ending):
    assert "were not kept" in sh(run, f"cd /usr; {ending}").output


def test_a_variable_that_no_program_could_be_given_is_not_kept(run):
    assert "Not kept for the next command: BIG." in sh(run, "export A=1 BIG=$(printf %140000s x)").output
    assert sh(run, "printenv A BIG").output == "1\n"

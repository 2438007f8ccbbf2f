"""The git tools, under a user's configuration, against git with none. They agree, or the reply says why not.

SEEDS=50 tries more histories.
"""

import json
import os
import random
import re
import shutil

import pytest

from reprieve_workers.tools.authoring.context import ToolError
from reprieve_workers.tools.git import commands as tools
from reprieve_workers.tools.search.searching import glob
from tests.tools.histories import ISOLATED, NAMES, History, git

HABITS = [
    *("color.ui=always", "color.status=always", "color.diff=always", "core.quotePath=true"),
    *("status.showUntrackedFiles=no", "status.relativePaths=false", "status.submoduleSummary=true"),
    *("diff.noprefix=true", "diff.mnemonicPrefix=true", "diff.srcPrefix=x", "diff.context=0"),
    *("diff.external=true", "diff.converted.textconv=true", "diff.relative=true", "diff.statNameWidth=9"),
    *("diff.ignoreSubmodules=all", "diff.submodule=log", "diff.statGraphWidth=5", "format.pretty=oneline"),
    *("log.showRoot=false", "log.follow=true", "log.diffMerges=combined", "log.showSignature=true"),
    *("i18n.logOutputEncoding=UTF-16", "status.branch=true", "commit.cleanup=strip", "grep.column=true"),
]
# How git's long status words each.
OPERATIONS = {
    "merge": "You have unmerged paths|you are still merging",
    "rebase": "rebase in progress|You are currently (rebasing|editing|splitting)",
    "cherry-pick": "currently cherry-picking|Cherry-pick currently in progress",
    "revert": "currently reverting|Revert currently in progress",
    "am": "in the middle of an am session",
    "bisect": "You are currently bisecting",
}
SYMBOLS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\f"}


class Comparison:
    """Of the tools and git in one folder."""

    def __init__(self, context, capsys, history, folder):
        self.context, self.capsys, self.dice, self.folder = context, capsys, history.dice, folder
        self.commits = history.commits(folder)
        self.is_part = not (folder / ".git").exists()

    def ask(self, tool, **args):
        """The text of all its pages and their notes, or None if it fails."""
        text, notes, position = "", "", {}
        args.setdefault("repository", os.path.relpath(self.folder, self.context.workspace))
        while True:
            try:
                tool(self.context, **args, **position)
            except ToolError as error:
                return None, str(error)
            finally:
                page = self.capsys.readouterr().out
            assert len(page) <= self.context.settings.output_chars
            page, note = re.fullmatch(r"(.*?)(?:^\[([A-Z`a-z][^\n]*[.…])\]\n)?", page, re.S | re.M).groups("")
            text, notes = text + page, notes + note
            if not (more := re.search(r"offset=(\d+)\.$", note)):
                return text, notes
            position = {"offset": int(more[1])}

    def pick_paths(self):
        """As the tool is given them, and as git is."""
        names = self.dice.sample([*NAMES[:-1], "src", "absent"], self.dice.choice([0, 0, 1, 2]))
        start = self.dice.choice(["", self.folder, os.path.relpath(self.folder, self.context.workspace)])
        # From the workspace, only a path that exists is sure to be read that way.
        given = [os.path.join(start, name) if (self.folder / name).exists() else name for name in names]  # noqa: PTH118
        if len(set(given)) < len(given) or any(
            (self.folder / each).exists() for each in set(given) - set(names)
        ):
            given = [str(self.folder / name) for name in names]
        return given, ["--", *([f":(literal){name}" for name in names] or ["."] * self.is_part)]

    def git(self, *arguments, **options):
        return git(self.folder, *arguments, **options)

    def agree(self, answer, expected):
        text, notes = answer
        assert (text is None) == (expected is None), notes
        if expected is not None:
            assert text == expected.decode(errors="replace").translate(SYMBOLS)
            assert ("not exact" in notes) == (text.encode() != expected)
            assert text or notes

    def status(self):
        given, paths = self.pick_paths()
        answer = self.ask(tools.git_status, paths=given)
        self.agree(answer, self.git("status", "--short", "--branch", *paths))
        long = self.git("status").decode(errors="replace")
        unfinished = {name for name, words in OPERATIONS.items() if re.search(words, long)}
        assert set(re.findall(r"`git (\S+)` is unfinished", answer[1])) == unfinished
        for path, pathspec in zip(given, paths[1:], strict=False):
            if not self.git("ls-files", pathspec) and not self.git("ls-tree", "HEAD", pathspec):
                assert path.replace("\n", "␊") in answer[1]
        if not given:
            assert ("covers only" in answer[1]) == self.is_part
            is_dirty = re.search(rb"(?m)^[12] .. S\.(M|\.U)", self.git("status", "--porcelain=v2", *paths))
            assert ("marks a submodule" in answer[1]) == bool(is_dirty)

    def diff(self):
        some = self.dice.choices(self.commits or ["HEAD"], k=2)
        for staged, revision in [(False, None), (True, None), (False, some[0]), (False, "..".join(some))]:
            given, paths = self.pick_paths()
            what = [*["--cached"] * staged, *filter(None, [revision]), *paths]
            answer = self.ask(tools.git_diff, staged=staged, revision=revision, paths=given)
            self.agree(answer, self.git("diff", "--relative", *what))
            self.submodules(answer, "diff", *what)
            if answer[0] == "" and not revision and self.git("status", "--short", *paths):
                assert re.search("There are|unfinished", answer[1])
        counts, _ = self.ask(tools.git_diff, revision=some[0], stat=True)
        for name in (
            self.git("diff", "--relative", "--name-only", "--no-renames", some[0]) or b""
        ).splitlines():
            assert name.decode(errors="replace") in counts or "=>" in counts

    def submodules(self, answer, *command):
        """The calls that the note gives show each line that git finds changed inside a submodule."""
        text, notes = answer
        if text is None or "Subproject commit" not in text or "and so on" in notes:
            return
        for repository, revision in re.findall(r'repository=("[^"]*"), revision="([^"]*)"', notes):
            text += self.ask(tools.git_diff, repository=json.loads(repository), revision=revision)[0] or ""
        whole = self.git(command[0], "--submodule=diff", *command[1:]) or b""
        whole = re.sub(rb"(?ms)^Submodule [^\n]*\((new submodule|submodule deleted)\)\n.*", b"", whole)
        for line in re.findall(rb"(?m)^[+-]n\d+$", whole):
            assert line.decode() in text.split("\n"), notes

    def show(self):
        merges = (self.git("rev-list", "--all", "--merges") or b"").decode().split()
        for commit in [*merges[:2], *self.commits[-1:], *self.commits[:2]]:
            given, paths = self.pick_paths()
            parents = self.git("rev-parse", f"{commit}^@").decode().split()
            trees = [*parents[:1], commit]
            patch = self.git("diff-tree", "--root", "--no-commit-id", "-pM", "--relative", *trees, *paths)
            text, notes = self.ask(tools.git_show, revision=commit, paths=given)
            message, *changes = re.split(r"(?m)^(?=diff --git)", text, maxsplit=1)
            if patch or len(paths) == 1:
                assert message.strip() == self.git("log", "-1", commit).decode().strip()
                assert ("first parent" in notes) == (len(parents) > 1)
            self.agree(("".join(changes), notes or " " * bool(text)), patch)
            self.submodules((text, notes), "diff-tree", "-p", *trees, *paths)
            name = self.dice.choice(NAMES[:-1])
            content = self.git("cat-file", "blob", f"{commit}:./{name}")
            text, notes = self.ask(tools.git_show, revision=f"{commit}:{name}")
            if content and (b"\r" in content or not content.endswith(b"\n")) and notes:
                assert "not exact" in notes and text.count("\n") == len(content.splitlines())
            else:
                self.agree((text, notes), content)

    def log(self):
        (given, paths), limit = self.pick_paths(), self.dice.choice([1, 3, 100])
        text, notes = self.ask(tools.git_log, paths=given, limit=limit)
        listing = self.git("rev-list", "--format=%h %as %an: %s", "HEAD", *paths)
        lines = listing and listing.splitlines(True)[1::2]
        self.agree((text, notes), listing and b"".join(lines[:limit]))
        assert ("Older commits" in notes) == (len(lines or ()) > limit)

    def search(self):
        def files(folder):
            for name in set(
                os.fsdecode(git(folder, "ls-files", "-coz", "--exclude-standard")).split("\0")[:-1]
            ):
                if (folder / name / ".git").exists():
                    yield from files(folder / name)
                elif (folder / name).is_file() or (folder / name).is_symlink():
                    yield os.fsencode(os.path.relpath(folder / name, self.context.workspace))

        settings = self.context.settings
        self.context.settings = settings.model_copy(update={"output_chars": 10**6})
        glob(self.context, "*", path=str(self.folder))
        self.context.settings = settings
        found = [line for line in self.capsys.readouterr().out.split("\n")[:-1] if not line.startswith("[No")]
        expected = (name.decode(errors="replace").replace("\n", "␊") for name in files(self.folder))
        assert sorted(found) == sorted(expected)

    def add_and_commit(self):
        given, paths = self.pick_paths()
        index = self.folder / self.git("rev-parse", "--git-path", "index").decode().strip()
        copy = {"GIT_INDEX_FILE": str(index.absolute().with_name("copy"))}
        if index.exists():
            shutil.copy2(index, copy["GIT_INDEX_FILE"])
        added = self.git("add", *(paths if given else ["."]), **copy)
        assert (self.ask(tools.git_add, paths=given or ["."])[0] is None) == (added is None)
        assert self.git("ls-files", "-s") == self.git("ls-files", "-s", **copy)
        if not self.is_part:
            tree, head = self.git("write-tree"), self.git("rev-parse", "HEAD")
            text, notes = self.ask(tools.git_commit, message="# é")
            if text is None:
                assert self.git("rev-parse", "HEAD") == head
                users = os.environ["GIT_CONFIG_GLOBAL"]
                assert self.git("commit", "-mm", GIT_CONFIG_GLOBAL=users) is None, notes
            else:
                assert self.git("log", "-1", "--format=%T%n%s") == tree + "# é\n".encode()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
def test_the_tools_agree_with_git_or_say_what_they_left_out(context, capsys, monkeypatch, tmp_path, seed):
    dice = random.Random(seed)
    context.workspace /= "work"
    context.settings = context.settings.model_copy(update={"output_chars": 2200})
    history = History(dice, context.workspace / "ct")
    habits = dice.sample(HABITS, len(HABITS) * 2 // 3)
    for habit in habits:
        git(tmp_path, "config", "--file=habits", *habit.split("="))
    for name, value in (ISOLATED | {"GIT_CONFIG_GLOBAL": str(tmp_path / "habits")}).items():
        monkeypatch.setenv(name, value)
    for steps in (dice.randrange(3), 4, 4):
        history.play(steps)
        history.nest()
        history.edit_nested()
        elsewhere = [folder for folder in (*history.others, history.top / "src") if folder.is_dir()]
        for folder in (*dice.sample(elsewhere, min(1, len(elsewhere))), history.top):
            both = Comparison(context, capsys, history, folder)
            for compare in (both.status, both.diff, both.show, both.log, both.search, both.add_and_commit):
                compare()

"""grep and glob against a plain walk of a generated tree, with git as the judge of what is ignored."""

import os
import random
import re
import subprocess
from fnmatch import fnmatchcase

import pytest

from reprieve_workers.tools.search.searching import glob, grep

FOLDERS = ["", "src/", "src/src/", "src/[id]/", "out/", ".hidden/", "a b/", "-x/"]
NAMES = ["a.py", "b.md", "-", "é.py", "x:1:y.md", "two\nlines.py", "{a,b}.md", "#c.log", "!d.py", "e .log"]
RULES = ["*.log", "!e*", "out/", "/src/src", "/a.py", "src/*.md", "**/-x", r"\!d.py", "a b"]
LINES = ["hit;", "a hit; b", "miss", "", "é" * 700 + " hit;", "hit; "]


def grow(dice, root):
    def place():
        path = root / (dice.choice(FOLDERS) + dice.choice(NAMES))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    made = [place() for _ in range(25)]
    for path in made:
        text = "".join(dice.choice(LINES) + dice.choice(["\n", "\r\n"]) for _ in range(dice.randrange(4)))
        path.write_bytes((text + dice.choice(["", "hit;"])).encode(dice.choice(["utf-8", "utf-8-sig"])))
    (root.parent / "outside").write_text("hit;\n")
    for _ in range(6):
        if not os.path.lexists(link := place()):
            target = dice.choice(made)
            link.symlink_to(dice.choice([target, target, target.parent, root.parent / "outside", "gone"]))
    for folder in (root, root / "src"):
        folder.mkdir(exist_ok=True)
        ending = dice.choice(["\n", "\r\n"])
        (folder / ".gitignore").write_text(ending.join(dice.sample(RULES, 3)) + ending)


def plain_walk(root):
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (os.path.relpath(f"{folder}/{name}", root) for name in names)


@pytest.mark.parametrize("seed", range(12))
def test_searches_agree_with_a_plain_walk_or_say_what_they_left_out(context, capsys, seed):
    dice, root = random.Random(seed), context.workspace / "work"
    context.workspace, context.settings = root, context.settings.model_copy(update={"output_chars": 10**6})
    grow(dice, root)
    git = ["git", f"--git-dir={root / '.git' if seed % 2 else root.parent / 'judge'}", f"--work-tree={root}"]
    subprocess.run([*git, "init", "-q", "--template="], check=True)
    listing = subprocess.check_output([*git, "ls-files", "-oz", "--exclude-standard"], cwd=root)
    unignored = os.fsdecode(listing).split("\0")

    def answer(tool, **args):
        assert tool(context, **args) == {"complete": True}
        lines = capsys.readouterr().out.split("\n")[:-1]
        notes = lines.pop() if lines and lines[-1].startswith("[") else ""
        return lines, notes

    for ignored in (False, True):
        start = dice.choice(["", "src/"])
        pattern = dice.choice(["*", "*.py", "*.md"])
        names = [
            name
            for name in plain_walk(root)
            if name.startswith(start)
            and fnmatchcase(name.rpartition("/")[2], pattern)
            and (ignored or name in unignored)
        ]
        scope = {"path": start or ".", "ignored": ignored}
        found, _ = answer(glob, pattern=pattern, **scope)
        assert sorted(found) == sorted(name.replace("\n", "␊") for name in names)

        found, notes = answer(grep, pattern="hit;$", include=pattern, **scope)
        expected = []
        for name in filter(lambda name: (root / name).exists(), names):
            label = name.replace("\n", "␊")
            if not (root / name).resolve().is_relative_to(root):
                assert label in notes.partition("were not followed")[2]
                continue
            lines = (root / name).read_text("utf-8-sig").split("\n")
            expected += [f"{label}:{n}" for n, line in enumerate(lines, 1) if line.endswith("hit;")]
        assert sorted(re.fullmatch(r"(.*:\d+):[^:]*hit;[^:]*", line)[1] for line in found) == sorted(expected)
        assert ("No matches" in notes) == (not expected)

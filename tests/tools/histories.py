"""Seeded git histories, left in whatever state their last command left them."""

import os
import subprocess

ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"} | {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Adä"), ("EMAIL", "ada@example.test"), ("DATE", "2020-01-01T00:00Z"))
}
NAMES = [
    "a",
    "b.txt",
    "src/a",
    "src/deep/c.txt",
    "out/d",
    "é f",
    "-x",
    "*",
    ":g",
    'q"\t',
    "n\nl",
    "long/" * 45 + "h",
]
NAMES += [os.fsdecode(b"caf\xe9")]
ODD_LINES = [b"crlf\r\n", b"caf\xe9\n", b"\x1b[0m\n", b"\0\n", b"\n", b"no end", b"[a note]\n"]
OPERATIONS = ["merge", "rebase", "cherry-pick", "revert", "am"]


def git(folder, *arguments, input=None, **env):
    """With no configuration but the repository's. Its output, or None if it fails."""
    done = subprocess.run(
        ["git", "-c", "core.quotePath=false", *arguments],
        cwd=folder,
        env=os.environ | ISOLATED | {"GIT_EDITOR": "true"} | env,
        input=input or b"",
        capture_output=True,
    )
    return None if done.returncode else done.stdout


class History:
    def __init__(self, dice, top):
        self.dice, self.top = dice, top
        self.others = []  # Submodules, nested repositories and worktrees.
        self._count = 0
        self._init(top)
        (top / ".gitignore").write_text("out/\nvendor/\n")
        (top / ".gitattributes").write_text("*.txt diff=converted\n")

    def play(self, steps):
        moves = [self.commit] * 3 + [self.combine] * 4 + [self.settle, self.edit, self.edit, self.stage]
        moves += [self.nest, self.edit_nested, self.edit_nested, self.wander]
        for _ in range(steps):
            self.dice.choice(moves)()

    def commits(self, folder):
        return (git(folder, "rev-list", "--all") or b"").decode().split()

    def edit(self, folder=None):
        dice, folder = self.dice, folder or self.top
        path, other = (folder / dice.choice(dice.choice([NAMES[:3], NAMES])) for _ in range(2))
        for each in (path, other):
            each.parent.mkdir(parents=True, exist_ok=True)
        how = dice.randrange(9) if path.is_file() and not path.is_symlink() else None
        if how == 0:
            path.chmod(path.stat().st_mode ^ 0o111)
        elif how == 1:
            path.replace(other)
        elif how in (2, 3):
            path.unlink()
            if how == 3:
                path.symlink_to("nowhere")
        else:
            lines = path.read_bytes().splitlines(True) if how else [b"%d\n" % n for n in range(9)]
            lines[dice.choice([0, 0, -1])] = dice.choice([self._fresh().encode() + b"\n"] * 20 + ODD_LINES)
            path.unlink(missing_ok=True)
            path.write_bytes(b"".join(lines))

    def stage(self, folder=None):
        for _ in range(3):
            self.edit(folder)
        git(folder or self.top, "add", "-A")
        if self.dice.random() < 0.3:
            git(folder or self.top, "add", self.dice.choice(["-f", "-fN"]), "out")

    def commit(self, folder=None):
        self.stage(folder)
        git(folder or self.top, "commit", "--allow-empty", "-m", f"{self._fresh()} é\n\nMerge: no")

    def combine(self):
        """Two branches part, and one is brought to the other."""
        top, side = self.top, self._fresh()
        self.settle()
        self.commit()
        git(top, "branch", side)
        self.commit()
        git(top, "checkout", side)
        self.commit()
        self.commit()
        git(top, "checkout", "-")
        commands = [
            *(["merge", side], ["merge", "--no-commit", side], ["merge", "-Xtheirs", side]),
            *(["merge", "--squash", side], ["rebase", side], ["rebase", "--apply", side]),
            *(
                ["rebase", "--exec=false", side],
                ["cherry-pick", f"..{side}"],
                ["revert", f"..{side}"],
                ["am"],
            ),
        ]
        git(top, *self.dice.choice(commands), input=git(top, "format-patch", "-1", "--stdout", side))
        if self.dice.random() < 0.4:
            git(top, "add", "-A")

    def settle(self):
        git(self.top, "add", "-A")
        git(self.top, "commit", "-m", "settled")
        for operation in OPERATIONS[1:]:
            git(self.top, operation, "--quit")

    def nest(self):
        name = self.dice.choice(["", "src/", "vendor/"]) + self._fresh()
        if self.dice.random() < 0.2:
            if git(self.top, "worktree", "add", "--detach", self.top.parent / name, "HEAD") is not None:
                self.others.append(self.top.parent / name)
            return
        self._init(self.top / name)
        self.commit(self.top / name)
        self.others.append(self.top / name)
        if self.dice.random() < 0.7:
            git(self.top, "submodule", "add", "-f", f"./{name}", name)
            git(self.top, "submodule", "absorbgitdirs")

    def edit_nested(self):
        if self.others:
            self.dice.choice([self.edit, self.stage, self.commit])(self.dice.choice(self.others))

    def wander(self):
        moves = [
            ["checkout", "--detach"],
            ["checkout", "--orphan", self._fresh()],
            ["stash"],
            ["bisect", "start"],
        ]
        git(self.top, *self.dice.choice(moves))

    def _init(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--template=", "--initial-branch=main")

    def _fresh(self):
        self._count += 1
        return f"n{self._count}"

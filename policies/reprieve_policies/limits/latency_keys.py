"""What a call's latency is filed under, so that `git status` never sets the limit for `cargo test`."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import urlsplit

KeyKind = Literal["value", "command", "host"]

_LONGEST_KEY = 80
_PARSED_PREFIX, _PARSED_WORDS = 2000, 100
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_SET_UP = {"cd", "pushd", "export", "unset", "set", "source", ".", "ulimit", "umask"}
_WRAPPERS = {
    "env",
    "time",
    "timeout",
    "nice",
    "nohup",
    "sudo",
    "exec",
    "command",
    "stdbuf",
    "npx",
    "uvx",
    "{",
}
_PROJECT_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "bundle"}
_SHELLS = {"bash", "sh", "zsh"}
_INTERPRETERS = _SHELLS | {"python", "node", "ruby", "perl"}
_HAS_SUBCOMMANDS = _PROJECT_RUNNERS | {
    *("apt", "apt-get", "aws", "bazel", "brew", "bun", "cargo", "cmake", "composer", "conda", "deno"),
    *("docker", "dotnet", "gh", "git", "go", "gradle", "gradlew", "helm", "just", "kubectl", "make"),
    *("mix", "mvn", "npm", "pip", "pnpm", "podman", "rails", "rake", "ruff", "swift", "terraform", "yarn"),
}
_SCRIPT_RUNNERS = {"npm run", "pnpm run", "yarn run", "bun run", "docker compose"}
_FLAGS_WITH_VALUE = {"-C", "-c", "-f", "-u", "--prefix", "--manifest-path", "--project", "--with"}
_ASSIGNMENT = re.compile(r"\w+=")
_NOT_A_NAME = re.compile(r"[-+\d]|\w+=")


def latency_key(kind: KeyKind, value: object) -> str:
    text = str(value)
    if kind == "command":
        text = next(filter(None, map(_program, _simple_commands(text))), "")
    elif kind == "host":
        try:
            text = urlsplit(text).netloc.rpartition("@")[2].lower()
        except ValueError:
            text = ""
    return text[:_LONGEST_KEY].replace("|", "/").replace("\0", "")  # Stored names are joined with |.


def _simple_commands(script: str) -> Iterator[list[str]]:
    script = _COMMENT.sub("", script[:_PARSED_PREFIX]).replace("\\\n", " ")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with suppress(ValueError):  # An unclosed quote is bash's to report.
        for word in islice(lexer, _PARSED_WORDS):
            if word.strip(";&|()\n"):
                words.append(word)
            else:
                yield words
                words = []
    yield words


def _operands(words: list[str]) -> list[str]:
    """The words from the first that is not a flag, a flag's value, a number or an assignment."""
    while words and _NOT_A_NAME.match(words[0]):
        words = words[2:] if words[0] in _FLAGS_WITH_VALUE else words[1:]
    return words


def _program(words: list[str]) -> str:
    while words and _ASSIGNMENT.match(words[0]):
        words = words[1:]
    if not words or words[0] in _SET_UP:
        return ""
    program = re.sub(r"^(python|pip)[\d.]+$", r"\1", PurePosixPath(words[0]).name)
    rest = _operands(words[1:])
    if program in _WRAPPERS:
        wrapped = _operands(words[3:]) if words[:2] == ["timeout", "-s"] else rest
        return _program(wrapped) or program
    if program in _PROJECT_RUNNERS and rest[:1] in (["run"], ["exec"]):
        return _program(_operands(rest[1:])) or program
    if program in _SHELLS and words[1:2] in (["-c"], ["-lc"]) and words[2:]:
        return latency_key("command", words[2])
    if program == "python" and words[1:2] == ["-m"]:
        return _program(words[2:]) or program
    if program in _INTERPRETERS:
        is_script = rest and re.fullmatch(r"[\w./-]+", rest[0]) and "-c" not in words
        return f"{program} {PurePosixPath(rest[0]).name}" if is_script else program
    if program not in _HAS_SUBCOMMANDS or not rest:
        return program
    key = f"{program} {rest[0]}"
    return " ".join([key, *_operands(rest[1:])[:1]]) if key in _SCRIPT_RUNNERS else key

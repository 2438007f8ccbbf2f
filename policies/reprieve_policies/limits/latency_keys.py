"""What a call's latency is filed under, so that `git status` never sets the limit for `cargo test`."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import urlsplit

KeyKind = Literal["value", "command", "host"]

_LONGEST_KEY = 80
_PARSED_PREFIX, _PARSED_WORDS = 2000, 100
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_ONLY_WORDS = re.compile(r"[\w ./:=,@%+*~-]*")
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
_LONGEST_NAME = 40

# What must go before a script can be split into its commands: text that bash does not run as a command.
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*\\?['"]?([A-Za-z_]\w*)['"]?(.*)""")
_NOT_COMMANDS = re.compile(
    r"""(?P<quoted>\\.|'[^']*'|"(?:\\.|[^"\\])*")"""
    r"|(?<!\S)#[^\n]*"  # A comment.
    r"|\$?\(\([^()]*\)\)|\[\[ [^\n]*? \]\]"  # Arithmetic, or a test.
    r"|(?:(?<!\S)\d|&)?[<>]+[&|]?[ \t]*[^\s;&|()<>'\"\\]*",  # A redirection.
    re.DOTALL,
)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_BEFORE_A_COMMAND = {"if", "then", "elif", "else", "do", "!", "{"}
_SYNTAX = {"fi", "done", "case", "esac", "}", "function"}
_INSTANT = {"echo", "printf", "true", "false", ":", "[", "test", "exit", "pwd"}
_PROGRAM_NAME = re.compile(r"[\w.][\w.+-]*( |$)")


def latency_key(kind: KeyKind, value: object, *, compound: bool = False) -> str:
    """A command is keyed by its first program or, with `compound`, by all of them."""
    text = str(value)
    if kind == "command" and compound:
        text = _all_programs(text)
    elif kind == "command":
        text = next(filter(None, map(_program, _simple_commands(text))), "")
    elif kind == "host":
        text = _host(text)
    return text[:_LONGEST_KEY].replace("|", "/").replace("\0", "")  # Stored names are joined with |.


def _host(url: str) -> str:
    try:
        parts = urlsplit(url[:_PARSED_PREFIX])
    except ValueError:
        return ""
    # What was cut off before the path began may be a password, and no host.
    is_cut = len(url) > _PARSED_PREFIX and not (parts.path or parts.query or parts.fragment)
    return "" if is_cut else parts.netloc.rpartition("@")[2].lower()


def command_name(argv: Sequence[str]) -> str:
    """A running process's program and subcommand. Its other arguments may hold secrets."""
    words = _past_python_flags([*argv[0].split()[:2], *argv[1:_PARSED_WORDS]] if argv[0].strip() else ["?"])
    program = PurePosixPath(words[0]).name.lstrip("-")
    if program in _WRAPPERS or (program in _SHELLS and {"-c", "-lc"}.intersection(words)):
        return program
    if program.startswith(tuple(_INTERPRETERS)) and words[1:]:
        if PurePosixPath(words[1]).parent.name in ("bin", ".bin"):  # An installed script, such as pip.
            return command_name(words[1:])
        if words[1] == "-m" and words[2:]:
            return f"python -m {words[2]}"[:_LONGEST_NAME]
    return (_program([program, *words[1:]]) or program)[:_LONGEST_NAME]


def _past_python_flags(words: list[str]) -> list[str]:
    """Flags such as -u, which take no value here, would hide the script or module that follows."""
    is_python = PurePosixPath(words[0]).name.startswith("python")
    return [word for word in words if not re.fullmatch("-[BEIOPSsu]+", word)] if is_python else words


def _all_programs(script: str) -> str:
    commands = list(_every_command(script))
    programs = [name for name in dict.fromkeys(map(_program, commands)) if _PROGRAM_NAME.match(name)]
    # An `echo` between two steps changes nothing about how long they take.
    slow = [name for name in programs if name not in _INSTANT]
    # A script that only sets things up, such as `source env.sh`, is filed under its first word.
    key = " + ".join(slow or programs[:1]) or next((w[0] for w in commands if w[0] in _SET_UP), "bash")
    if len(key) <= _LONGEST_KEY:
        return key
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]
    return f"{key[: _LONGEST_KEY - len(digest) - 1]}…{digest}"


def _every_command(script: str) -> Iterator[list[str]]:
    script = _without_here_documents(script).replace("\\\n", " ")
    # The rest of a long script is not read, so it must not share a key with its own beginning.
    is_long = len(script) > _PARSED_PREFIX
    script = _NOT_COMMANDS.sub(lambda found: found["quoted"] or " ", script[:_PARSED_PREFIX])
    script = "\n".join([*_SUBSTITUTION.findall(script), _SUBSTITUTION.sub("_", script)])
    for words in _simple_commands(script, _PARSED_PREFIX):
        while words and words[0] in _BEFORE_A_COMMAND:
            words = words[1:]
        if words[:1] in (["for"], ["while"], ["until"]):
            # A loop takes far longer than one turn of it.
            yield words[:1]
            words = [] if words[0] == "for" else [word for word in words[1:] if word != "!"]
        if words[2:] and words[0] in _SHELLS and words[1] in ("-c", "-lc"):
            yield from _every_command(words[2])
        elif words and words[0] not in _SYNTAX:
            yield _past_python_flags(words[:_PARSED_WORDS])
    if is_long:
        yield ["..."]


def _without_here_documents(script: str) -> str:
    kept, at = "", 0
    while found := _HERE_DOCUMENT.search(script, at, at + _PARSED_PREFIX - len(kept)):
        kept += f"{script[at : found.start()]} {found[2]}"
        end = re.compile(rf"\n\t*{found[1]}$", re.MULTILINE).search(script, found.end())
        at = end.end() if end else len(script)
    return kept + script[at : at + 2 * _PARSED_PREFIX]


def _simple_commands(script: str, most_words: int = _PARSED_WORDS) -> Iterator[list[str]]:
    script = _COMMENT.sub("", script[:_PARSED_PREFIX]).replace("\\\n", " ")
    if _ONLY_WORDS.fullmatch(script):  # shlex is slow, and most commands need none of it.
        yield script.split()[:most_words]
        return
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with suppress(ValueError):  # An unclosed quote is bash's to report.
        for word in islice(lexer, most_words):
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

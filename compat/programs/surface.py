"""Prints the public Python names and the command line of the version that runs it."""

import dataclasses
import inspect
import io
import re
import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.metadata import entry_points

from common import answer_with

import reprieve
import reprieve.adapters

FRAMEWORKS = {
    "reprieve.adapters.pydantic_ai": "ReprieveCapability",
    "reprieve.adapters.openai_agents": "equip",
    "reprieve.adapters.langchain": "ReprieveMiddleware",
}
MADE_BY_A_CLIENT = {"Run", "Step", "AsyncRun", "AsyncStep"}


def signature(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    is_variadic = {each.name: each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters}
    return {
        "is async": inspect.iscoroutinefunction(function),
        "takes": {
            each.kind.description if is_variadic[each.name] else each.name: {
                **({"by name": True} if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) else {}),
                **({"position": index} if each.kind < each.VAR_POSITIONAL else {}),
            }
            for index, each in enumerate(parameters)
        },
        "requires": [
            each.name for each in parameters if each.default is each.empty and not is_variadic[each.name]
        ],
    }


def describe_class(kind):
    found = {"bases": {base.__name__: True for base in kind.__mro__ if issubclass(base, BaseException)}}
    if dataclasses.is_dataclass(kind):
        found |= {field.name: "attribute" for field in dataclasses.fields(kind)}
    for name, member in inspect.getmembers(kind):
        is_public = not name.startswith("_") or re.fullmatch("__a?(enter|exit)__", name)
        if is_public or (name == "__init__" and kind.__name__ not in MADE_BY_A_CLIENT):
            found[name] = signature(member) if inspect.isfunction(member) else "attribute"
    return found


def python_names():
    found = {}
    for module in (reprieve, reprieve.adapters):
        for name in module.__all__:
            member = getattr(module, name)
            describe = describe_class if inspect.isclass(member) else signature
            found[f"{module.__name__}.{name}"] = describe(member)
    for module, name in FRAMEWORKS.items():
        found[f"{module}.{name}"] = signature(getattr(import_module(module), name))
    return found


def command(*words):
    sys.argv = ["reprieve", *words, "--help"]
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        entry_points(group="console_scripts")["reprieve"].load()()

    def rows(title):
        section = shown.getvalue().partition(f"\n{title}:\n")[2].partition("\n\n")[0]
        return re.findall(r"^  (\S.*?)(?:  |$)(.*(?:\n   .*)*)", section, re.MULTILINE)

    flags = {}
    for usage, _ in rows("Options"):
        value = re.search(r"<(.*)>|\b[A-Z]+\b", usage)
        choices = value[1].split("|") if value and "|" in value[0] else []
        for flag in re.findall(r"(?<!\S)--?[\w-]+", usage):
            flags[flag] = {"takes a value": bool(value), "choices": dict.fromkeys(choices, True)}
    arguments = [(f"argument {number}", text) for number, (_, text) in enumerate(rows("Arguments"))]
    return {
        "takes": flags | {name: True for name, _ in arguments},
        "requires": [name for name, text in arguments + rows("Options") if "required]" in text],
        "commands": {name: command(*words, name) for name, _ in rows("Commands")},
    }


answer_with(lambda: {"python": python_names(), "command line": command(), "home": reprieve.__file__})

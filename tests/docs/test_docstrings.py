"""Every public name explains itself in help()."""

import inspect
import pkgutil
import pydoc
import re
from dataclasses import fields, is_dataclass
from importlib import import_module

import pytest

import reprieve
import reprieve.adapters
from reprieve.client.field_help import field_docstrings

MODULES = [reprieve, reprieve.adapters] + [
    import_module(f"reprieve.adapters.{each.name}")
    for each in pkgutil.iter_modules(reprieve.adapters.__path__)
    if not each.name.startswith("_")
]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def is_ours(thing):
    return thing.__module__.startswith("reprieve")


def members(kind):
    """Its public methods and properties, other than a framework's hooks, which the framework describes."""
    theirs = {name for base in kind.__mro__ if not is_ours(base) for name in vars(base)}
    return {
        name: member
        for name, member in inspect.getmembers(kind)
        if (inspect.isfunction(member) or isinstance(member, property))
        and name[0] != "_"
        and name not in theirs
    }


def not_named(words, text):
    return [word for word in words if word[0] != "_" and not re.search(rf"\b{word}\b", text)]


def gaps_of_function(function, said_by_class=""):
    if not (text := function.__doc__):
        return ["a docstring"]
    if isinstance(function, property):
        return []
    signature = inspect.signature(function)
    gaps = not_named(signature.parameters.keys() - {"self"}, text)
    gaps += not_named(re.findall(r"raise ([A-Z]\w+)", inspect.getsource(function)), text + said_by_class)
    return gaps + ["its result"] * (signature.return_annotation is not None and "return" not in text.lower())


def gaps_of_class(kind):
    text = kind.__doc__ or ""
    if not text or text.startswith(f"{kind.__name__}("):  # A dataclass makes one up from its signature.
        return ["a docstring"]
    gaps = []
    if is_dataclass(kind) and "__dataclass_fields__" in vars(kind):
        described = field_docstrings(kind)
        gaps += [field.name for field in fields(kind) if field.name not in described]
    elif "__init__" in vars(kind):
        gaps += not_named(re.findall(r"self\.(\w+)(?=.* = )", inspect.getsource(kind.__init__)), text)
        if not kind.__name__.endswith(("Run", "Step")):  # Users never make these themselves.
            gaps += not_named(inspect.signature(kind).parameters, text)
    return gaps + [
        f"{name}: {gap}" for name, each in members(kind).items() for gap in gaps_of_function(each, text)
    ]


def test_each_docstring_gives_the_fields_arguments_result_and_exceptions():
    gaps = {
        name: (gaps_of_class if inspect.isclass(thing) else gaps_of_function)(thing)
        for name, thing in PUBLIC.items()
    }
    assert {name: missing for name, missing in gaps.items() if missing} == {}


def shown(thing):
    return " ".join(pydoc.render_doc(thing, renderer=pydoc.plaintext).replace("|", "").split())


@pytest.mark.parametrize("name", ["Client", "Run", "Step"])
def test_help_describes_a_blocking_class_as_it_does_the_awaited_one(name):
    awaited, text = PUBLIC[f"Async{name}"], shown(PUBLIC[name])
    for each in (awaited, *members(awaited).values()):
        assert " ".join(each.__doc__.split()) in text
    assert not re.search(r"async \w+\(|-> \S*AsyncRun", text)


@pytest.mark.parametrize("name, field", [("Outcome", "same_as"), ("Budget", "wall"), ("ToolReply", "text")])
def test_help_describes_fields(name, field):
    assert f"{field} {field_docstrings(PUBLIC[name])[field]}" in shown(PUBLIC[name])

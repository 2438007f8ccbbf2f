"""Has help() show the docstrings of a dataclass's fields, which Python itself discards."""

import ast
import inspect
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import pairwise
from textwrap import indent
from typing import TypeVar

T = TypeVar("T")


def with_field_help(public: T) -> T:
    if is_dataclass(public) and isinstance(own := vars(public)["__doc__"], str):
        public.__doc__ = _Docstring(own)  # type: ignore[assignment]
    return public


class _Docstring:
    """A descriptor, so that no source is read until someone asks."""

    def __init__(self, own: str) -> None:
        self._own = own

    def __get__(self, _instance: object, owner: type) -> str:
        fields = [f"{name}\n{indent(text, '    ')}" for name, text in field_docstrings(owner).items()]
        return "\n".join([inspect.cleandoc(self._own), "", *fields])


def field_docstrings(kind: type) -> dict[str, str]:
    found = {}
    for each in filter(is_dataclass, reversed(kind.__mro__)):
        with suppress(OSError):  # It was installed without its source.
            (definition,) = ast.parse(inspect.getsource(each)).body
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found

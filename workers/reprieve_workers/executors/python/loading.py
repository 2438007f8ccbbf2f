"""Finds the tools in modules."""

import importlib
import inspect
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from reprieve_workers.tools import MODULES
from reprieve_workers.tools.authoring.function_tool import DECLARED, MARK, FunctionTool, tool_of


def load_tools(modules: list[str], sandboxed: bool = False) -> dict[str, FunctionTool]:
    """Users' tools replace built-in ones of the same name."""
    users: dict[str, FunctionTool] = {}
    # A workspace here may be named like a module, as tenant platform's is. We run outside the sandbox,
    # so what a command wrote in it must not be imported in that module's place.
    if modules:
        sys.path.insert(len(sys.path) if sandboxed else 0, str(Path.cwd()))
    for name in modules:
        if not (found := _tools_in(importlib.import_module(name))):
            raise ImportError(f"{name} has no function marked with @tool")
        for tool in found:
            if users.setdefault(tool.name, tool) != tool:
                raise ImportError(f"two tools are named {tool.name}: rename one with @tool(name=...)")
    return _BUILT_IN | users


def _tools_in(module: ModuleType) -> list[FunctionTool]:
    members = list(vars(module).values())
    tools = []
    for member in members:
        if tool := tool_of(member):
            # functools.wraps copies the mark, and a decorator above @tool must not be bypassed.
            decorated = inspect.getattr_static(member, "__wrapped__", None) is not None
            if decorated and not any(each is tool.function for each in members):
                tool = replace(tool, function=member)
            tools.append(tool)
    names = {tool.name for tool in tools}
    tools += [tool for name, tool in vars(module).get(DECLARED, {}).items() if name not in names]
    _reject_unbound_methods(module, {tool.name for tool in tools})
    return tools


def _reject_unbound_methods(module: ModuleType, found: set[str]) -> None:
    for owner in vars(module).values():
        # Not isinstance, which would wake a lazy proxy.
        if issubclass(type(owner), type) and owner.__module__ == module.__name__:
            for name, method in vars(owner).items():
                mark = inspect.getattr_static(method, MARK, None)
                if isinstance(mark, FunctionTool) and mark.name not in found:
                    raise ImportError(
                        f"tool {mark.name} is a method, and needs an object: "
                        f"write tool({owner.__name__}().{name}) below the class, instead of @tool"
                    )


# Found at import, so that every forked runner shares them.
_BUILT_IN = {tool.name: tool for name in MODULES for tool in _tools_in(importlib.import_module(name))}

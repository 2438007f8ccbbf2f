"""A runner process: imports the Python tools once, then runs one call at a time.

It talks to its worker in lines of JSON. What it prints is the current call's output.
"""

import asyncio
import gc
import importlib
import inspect
import io
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from reprieve_scheduler.settings.sections import ToolSettings
from reprieve_workers.processes.keeper import adopt_orphans
from reprieve_workers.tools import MODULES
from reprieve_workers.tools.context import BuiltInContext, DependencyError, Refusal, ToolError
from reprieve_workers.tools.function_tool import MARK, FunctionTool, explain_invalid

_LONGEST_ERROR = 2000
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _load(modules: list[str]) -> dict[str, FunctionTool]:
    """Users' tools replace built-in ones of the same name."""
    tools: dict[str, FunctionTool] = {}
    users: dict[str, FunctionTool] = {}
    for name in MODULES:
        tools |= {tool.name: tool for tool in _tools_in(name)}
    sys.path.insert(0, str(Path.cwd()))
    for name in modules:
        if not (found := _tools_in(name)):
            raise ImportError(f"{name} has no function marked with @tool")
        for tool in found:
            if users.setdefault(tool.name, tool) is not tool:
                raise ImportError(f"two tools are named {tool.name}: rename one with @tool(name=...)")
    return tools | users


def _tools_in(module: str) -> list[FunctionTool]:
    marks = (
        inspect.getattr_static(member, MARK, None)
        for member in vars(importlib.import_module(module)).values()
    )
    return [mark for mark in marks if isinstance(mark, FunctionTool)]


@contextmanager
def _surroundings(request: dict[str, Any]) -> Iterator[None]:
    os.chdir(request["workspace"])
    shadowed = {name: os.environ.get(name) for name in request["env"]}
    os.environ.update(request["env"])
    if request["memory"]:
        usual = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (request["memory"], usual[1]))
    try:
        yield
    finally:
        if request["memory"]:
            resource.setrlimit(resource.RLIMIT_DATA, usual)
        for name, value in shadowed.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _has_children() -> bool:
    if sys.platform != "linux":
        return bool(psutil.Process().children())
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


class _Runner:
    def __init__(self, tools: dict[str, FunctionTool], config: dict[str, Any]) -> None:
        self._tools = tools
        self._settings = ToolSettings.model_validate(config["settings"])
        self._max_result_size, self._max_memory = config["max_result_size"], config["max_memory"]
        self._loop = asyncio.new_event_loop()
        self._listening: BuiltInContext | None = None
        self._task: asyncio.Future[Any] | None = None
        self.stopping = False

    def on_term(self, *_: object) -> None:
        self.stopping = True
        if self._listening:
            self._listening.cancelled.set()
        if self._task:
            self._loop.call_soon_threadsafe(self._task.cancel)
        elif not self._listening:
            raise SystemExit  # The tool cannot hear the notice, but its `finally` blocks can run.

    def answer(self, request: dict[str, Any]) -> bytes:
        context = BuiltInContext(
            Path(request["workspace"]), request["run"], request["seconds"], self._settings
        )
        reply: dict[str, Any] = {"status": "failed"}
        value, spent = b"null", False
        try:
            with _surroundings(request):
                value = self._encode(self._call(request["tool"], request["args"], context))
            if context.attachments:
                self._encode(context.attachments)  # They count towards max_result_size too.
                reply["attachments"] = context.attachments
            reply["status"] = "succeeded"
        except Refusal as error:
            reply |= {"status": "refused", "error": str(error)}
        except ToolError as error:
            reply |= {"error": str(error), "transport": isinstance(error, DependencyError)}
        except MemoryError:
            limit = f" (its limit is {request['memory'] / 2**20:g} MB)" if request["memory"] else ""
            reply["error"], spent = f"the tool ran out of memory{limit}", True
        except BaseException as error:
            reply["error"] = f"{type(error).__name__}: {error}".removesuffix(": ")
            reply["transport"] = isinstance(error, ConnectionError | TimeoutError)
            if not self.stopping and not isinstance(error, OSError):
                _print_traceback(error)
        if "error" in reply:
            reply["error"] = reply["error"][:_LONGEST_ERROR].encode(errors="replace").decode()
        sys.stdout.flush()
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
        # Retiring the runner is what ends any process that the tool left behind.
        reply["spent"] = spent or memory > self._max_memory or _has_children()
        reply["exit_code"] = context.exit_code
        return b'{"value":%b,%b\n' % (value, to_json(reply)[1:])

    def _call(self, name: str, args: dict[str, Any], context: BuiltInContext) -> Any:
        tool = self._tools[name]
        try:
            arguments = tool.bind(args, context)
        except ValidationError as error:
            raise Refusal(explain_invalid(name, error)) from None
        try:
            self._listening = context if any(value is context for value in arguments.values()) else None
            value = tool.function(**arguments)
            if inspect.isawaitable(value):
                self._task = asyncio.ensure_future(value, loop=self._loop)
                value = self._loop.run_until_complete(self._task)
            return value
        finally:
            self._listening = self._task = None

    def _encode(self, value: Any) -> bytes:
        try:
            encoded = to_json(value, inf_nan_mode="strings")
        except PydanticSerializationError as error:
            raise ToolError(f"the tool ran, but its result is not JSON: {error}") from None
        if len(encoded) > self._max_result_size:
            raise ToolError(
                f"the tool ran, but its result is {len(encoded):,} bytes, over the limit of "
                f"{self._max_result_size:,} (max_result_size): have it write a file and return the path"
            )
        return encoded


def _print_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    channel = socket.socket(fileno=descriptor)
    requests = channel.makefile("rb")
    adopt_orphans()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    config = from_json(requests.readline())
    try:
        tools = _load(config["modules"])
        hello: dict[str, Any] = {
            "tools": [tool.spec() for tool in tools.values()] if config["describe"] else []
        }
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = (
            "" if place.filename.startswith(("<", __file__)) else f" ({place.filename}, line {place.lineno})"
        )
        channel.sendall(
            to_json({"error": f"{type(error).__name__}: {error}".splitlines()[0] + where}) + b"\n"
        )
        return
    runner = _Runner(tools, config)
    signal.signal(signal.SIGTERM, runner.on_term)
    gc.freeze()  # What is loaded stays, so collections need not look at it.
    channel.sendall(to_json(hello) + b"\n")
    while not runner.stopping and (line := requests.readline()):
        channel.sendall(runner.answer(from_json(line)))


if __name__ == "__main__":
    main(int(sys.argv[1]))

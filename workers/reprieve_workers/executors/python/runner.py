"""A runner process: imports the Python tools once, then runs one call at a time.

It is a fork that already holds our own modules. The user's are imported afresh, since their threads and
connections would not survive a fork. It talks to its worker in lines of JSON. In a reply, the tool's value
follows a NUL, so that the worker can store it unread. What it prints is the current call's output.
"""

import asyncio
import gc
import inspect
import io
import os
import re
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from pydantic_core import PydanticSerializationError, from_json, to_json

from reprieve_scheduler.encoding import TOO_DEEP, why_unreadable
from reprieve_scheduler.settings.sections import ToolSettings
from reprieve_workers.executors.python.confined import Confiner, call_inside
from reprieve_workers.executors.python.loading import load_tools
from reprieve_workers.processes.confinement import shield_from_children
from reprieve_workers.processes.entering import lay_down_rank
from reprieve_workers.processes.keeper import adopt_orphans, limit_memory
from reprieve_workers.processes.usage import OwnUsage
from reprieve_workers.tools import IN_WORKSPACE, MODULES
from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError, ending_for
from reprieve_workers.tools.authoring.function_tool import FunctionTool, validated
from reprieve_workers.tools.authoring.sightings import Sightings
from reprieve_workers.tools.common.secrecy import expect_secrets, masker

_LONGEST_ERROR = 2000
_HARMLESS = re.compile(r"GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)")


@contextmanager
def _surroundings(request: dict[str, Any], tool: FunctionTool) -> Iterator[None]:
    if request["tenant"] and tool.function.__module__.startswith("reprieve_workers."):
        # With PATH, GIT_DIR or a proxy, a tenant could lead a built-in tool anywhere.
        request["env"] = {name: value for name, value in request["env"].items() if _HARMLESS.fullmatch(name)}
    os.chdir(request["workspace"])
    # This process is outside any sandbox, where a run's LD_PRELOAD or PATH must not take effect.
    variables = request["sandbox"]["secrets"] if request["sandbox"] else request["env"]
    shadowed = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    usual = limit_memory(request["memory"], for_good=False)
    try:
        yield
    finally:
        if usual:
            resource.setrlimit(resource.RLIMIT_DATA, usual)
        for name, value in shadowed.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _module_of(tool: FunctionTool) -> str | None:
    return getattr(tool.function, "__module__", None)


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
        self._confine = call_inside if "inside" in config else None
        if "landlock" in config:
            self._confine = Confiner(*config["landlock"]).call
        self._loop = asyncio.new_event_loop()
        self._listening: BuiltInContext | None = None
        self._task: asyncio.Future[Any] | None = None
        self._pid = os.getpid()
        self.usage = OwnUsage()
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
        expect_secrets(request["masked"])
        context.sightings = Sightings(request["sightings"])
        context.reach = request["reach"]
        if sandbox := request["sandbox"]:
            home, temporary = sandbox["env"].get("HOME"), sandbox["env"].get("TMPDIR")
            context.folders = {"~": home, "$HOME": home, "$TMPDIR": temporary}
        context.shell_directory, context.shell_exports = request["shell"]
        reply: dict[str, Any] = {"status": "failed", "sightings": context.sightings.new}
        value, spent = b"", False
        try:
            with _surroundings(request, self._tools[request["tool"]]):
                value = _masked(self._encode(self._call(request, context)))
            if context.attachments:
                self._encode(context.attachments)  # They count towards max_result_size too.
                reply["attachments"] = context.attachments
            reply["status"] = "succeeded"
        except ToolError as error:
            reply |= ending_for(error)
        except MemoryError:
            limit = f" (its limit is {request['memory'] / 2**20:g} MB)" if request["memory"] else ""
            reply["error"], spent = f"the tool ran out of memory{limit}", True
        except BaseException as error:
            if isinstance(error, SystemExit) and os.getpid() != self._pid:
                raise
            reply["error"] = f"{type(error).__name__}: {error}".removesuffix(": ")
            reply["transport"] = isinstance(error, ConnectionError | TimeoutError)
            if not self.stopping and not isinstance(error, OSError):
                _print_traceback(error)
        if "error" in reply:
            reply["error"] = reply["error"][:_LONGEST_ERROR].encode(errors="replace").decode()
        sys.stdout.flush()
        if os.getpid() != self._pid:  # A child that the tool forked must not answer in our place.
            os._exit(reply["status"] != "succeeded")
        reply["used"] = self.usage.figures()
        # Retiring the runner is what ends any process that the tool left behind.
        reply["spent"] = spent or self.usage.highest > self._max_memory or _has_children()
        reply["exit_code"], reply["is_whole"] = context.exit_code, not self.stopping
        return b"%b\0%b\n" % (to_json(reply), b"" if value == b"null" else value)

    def _call(self, request: dict[str, Any], context: BuiltInContext) -> Any:
        tool = self._tools[request["tool"]]
        valid = validated(tool.parameters.model, tool.name, request["args"])
        positional, named = tool.parameters.bind(valid, context)
        try:
            self._listening = context if tool.parameters.takes_context else None
            call = partial(tool.function, *positional, **named)
            if self._confine and _module_of(tool) in IN_WORKSPACE:
                own, env = request["sandbox"]["own"], request["sandbox"]["env"]
                call = partial(self._confine, call, own, env | request["env"], env["TMPDIR"])
            value = call()
            if inspect.isasyncgen(value):
                value = _collect(value)
            if inspect.isawaitable(value):
                self._task = asyncio.ensure_future(value, loop=self._loop)
                value = self._loop.run_until_complete(self._task)
            return list(value) if inspect.isgenerator(value) else value
        finally:
            self._listening = self._task = None

    def _encode(self, value: Any) -> bytes:
        try:
            encoded = to_json(value, inf_nan_mode="strings")
        except PydanticSerializationError as error:
            if "depth exceeded" in str(error):
                raise ToolError(TOO_DEEP) from None
            raise ToolError(f"the tool ran, but its result is not JSON: {error}") from None
        if len(encoded) > self._max_result_size:
            raise ToolError(
                f"the tool ran, but its result is {len(encoded):,} bytes, over the limit of "
                f"{self._max_result_size:,} (max_result_size): have it write a file and return the path"
            )
        if problem := why_unreadable(encoded):
            raise ToolError(problem)
        return encoded


def _masked(encoded: bytes) -> bytes:
    value = from_json(encoded) if masker() else None
    return encoded if (masked := masker().data(value)) is value else to_json(masked)


async def _collect(values: AsyncIterator[Any]) -> list[Any]:
    return [value async for value in values]


def _handle_term(handler: Callable[..., None]) -> None:
    """Forked children get the default back: multiprocessing ends its own with TERM, and waits for them."""
    signal.signal(signal.SIGTERM, handler)
    masks = threading.local()

    def hold() -> None:
        # Python forgets a signal that reaches a child while it is still being set up.
        masks.usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.usual)

    def reset() -> None:
        if signal.getsignal(signal.SIGTERM) is handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        release()

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=reset)


def _print_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def main(descriptor: str) -> None:
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    requests = channel.makefile("rb")
    adopt_orphans()
    # The streams that came with the fork were made for other files.
    out, err = (
        io.TextIOWrapper(io.FileIO(each, "w", closefd=False), "utf-8", "replace", write_through=True)
        for each in (1, 2)
    )
    vars(sys).update(stdout=out, __stdout__=out, stderr=err, __stderr__=err)
    config = from_json(requests.readline())
    if "inside" in config:
        lay_down_rank()
        shield_from_children()
        sys.path[:] = config["inside"]  # A command could make any other entry.
    try:
        tools = load_tools(config["modules"], config["is_sandboxed"])
        specs = [tool.spec() for tool in tools.values()] if config["describe"] else []
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = place.filename.startswith(("<", str(Path(__file__).parents[2])))
        where = "" if is_ours else f" ({place.filename}, line {place.lineno})"
        problem = f"{type(error).__name__}: {error}".splitlines()[0]
        channel.sendall(to_json({"error": problem + where}) + b"\n")
        return
    runner = _Runner(tools, config)
    _handle_term(runner.on_term)
    gc.freeze()  # What is loaded stays, so collections need not look at it.
    built_in = {name: _module_of(tool) for name, tool in tools.items() if _module_of(tool) in MODULES}
    channel.sendall(to_json({"tools": specs, "built_in": built_in, "used": runner.usage.figures()}) + b"\n")
    while not runner.stopping and (line := requests.readline()):
        channel.sendall(runner.answer(from_json(line)))

"""Runs a built-in tool inside the sandbox.

With namespaces, the run has its own runners in there. Otherwise a runner serves every run, and stays outside.
Landlock confines threads one by one, so the tool gets a thread of its own, and the kernel then refuses
whatever a swapped symlink leads it to. That thread starts no program itself: the program would share its
confinement, and could trace the runner.
"""

import os
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from reprieve_workers.processes.confinement import Grant, confine_thread, make_ruleset, start_confined
from reprieve_workers.tools.common.programs import Launcher, launcher


def call_inside(tool: Callable[[], Any], own: list[Grant], env: dict[str, str], temporary: str) -> Any:
    """For a runner in the run's namespaces. The run's variables reach only its programs."""

    def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        options["env"] = options.get("env") or env
        return subprocess.Popen(command, **options)

    launcher.set(Launcher(start, env, temporary, is_sandboxed=True))
    return tool()


class Confiner:
    def __init__(self, for_programs: list[Grant], for_file_tools: list[Grant], network: bool) -> None:
        self._for_programs, self._for_file_tools, self._network = for_programs, for_file_tools, network
        self._outside = ThreadPoolExecutor(1)
        self._outside.submit(int).result()  # Its thread must not be started by a confined one.

    def call(self, tool: Callable[[], Any], own: list[Grant], env: dict[str, str], temporary: str) -> Any:
        def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            options["env"] = options.get("env") or env
            return self._outside.submit(self._start, own, command, **options).result()

        def confined() -> Any:
            ruleset = make_ruleset([*self._for_file_tools, *own], scoped=False)  # It stops its programs.
            try:
                confine_thread(ruleset)
            finally:
                os.close(ruleset)
            launcher.set(Launcher(start, env, temporary, is_sandboxed=True))
            return tool()

        with ThreadPoolExecutor(1) as inside:
            return inside.submit(confined).result()

    def _start(self, own: list[Grant], command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return start_confined(make_ruleset([*self._for_programs, *own]), self._network, command, **options)

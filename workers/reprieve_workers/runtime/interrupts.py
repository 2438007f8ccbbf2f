"""Presses Ctrl-C for a command."""

import os
import signal
from contextlib import suppress

from reprieve_workers.processes.family import Census, signal_all
from reprieve_workers.runtime.execution import Execution


def press_ctrl_c(execution: Execution) -> None:
    tree = execution.tree
    assert tree
    if execution.on_input and execution.args.get("tty") and execution.has_room_for_input():
        execution.on_input("\x03", False)  # A full-screen program reads it as a key.
        return
    groups = set() if tree.exited.is_set() else {tree.pid}
    for pid in Census().below(tree.keeper):
        with suppress(OSError):
            # `timeout` starts a group of its own. A daemon has left the session, and is spared.
            if os.getsid(pid) == tree.pid or tree.exited.is_set():
                groups.add(os.getpgid(pid))
    signal_all([-group for group in groups], signal.SIGINT)

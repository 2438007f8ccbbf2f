"""Entry point of the processes in a stack. Each reads its settings from standard input."""

import gc
import json
import os
import signal
import sys

gc.disable()  # Until it is ready. Loading makes little garbage, and looking for it takes a fifth of the time.

from reprieve_scheduler.errors import ReprieveError  # noqa: E402
from reprieve_scheduler.settings.model import Settings  # noqa: E402
from reprieve_workers.processes.guardian import EXTRA_FD  # noqa: E402


def _report(status: str) -> None:
    """Tell the stack "ready", "draining", or why this process is exiting."""
    gc.enable()
    os.write(EXTRA_FD, status.encode(errors="replace"))


def _report_draining() -> None:
    _report("draining")
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123  # The status is its replacement's from here on.
        os.dup2(nowhere.fileno(), EXTRA_FD, inheritable=False)


def main(role: str, label: str = "", *groups: str) -> int:
    """Each group is categories, separated by commas, that have `slots` to themselves."""
    os.set_inheritable(EXTRA_FD, False)
    signal.signal(signal.SIGQUIT, lambda *_: sys.exit(0))
    try:
        settings = Settings(**json.load(sys.stdin))
        if role == "flower":
            from reprieve_workers.flower.server import run_flower

            run_flower(settings, on_ready=lambda: _report("ready"))
            return 0
        from reprieve_workers.celery.worker import run_worker

        shares = [group.split(",") for group in groups]
        categories = [category for share in shares for category in share]
        return run_worker(settings, categories, label, lambda: _report("ready"), shares, _report_draining)
    except ReprieveError as error:
        _report(str(error))
        return 2
    except Exception as error:
        _report(f"{type(error).__name__}: {error}")
        raise


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

import gc
import os
import signal
import sys


def launch() -> None:
    if 1 in (os.getpid(), os.getppid()):
        from reprieve.stack.container import supervise_if_first

        supervise_if_first()
    if sys.argv[1:] == ["health"]:  # A probe runs all day, and loading the commands is most of its cost.
        from reprieve_scheduler.settings.signs_of_life import workers_started_here

        if workers := workers_started_here():
            print(*workers, sep="\n")
            return
    gc.disable()  # Loading makes little garbage, and looking for it takes a fifth of the time.
    try:
        from reprieve import cli

        app = cli.load(sys.argv[1:])
    except KeyboardInterrupt:  # Loading takes long enough for a Ctrl-C to land in it.
        sys.exit(128 + signal.SIGINT)
    gc.freeze()
    gc.enable()
    cli.main(app)


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # `python -m` put the current folder there, where workspaces would pass for modules.
    launch()

import gc
import signal
import sys


def launch() -> None:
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

import signal
import sys


def launch() -> None:
    try:
        from reprieve.cli import main
    except KeyboardInterrupt:  # Loading takes long enough for a Ctrl-C to land in it.
        sys.exit(128 + signal.SIGINT)
    main()


if __name__ == "__main__":
    launch()

"""Commands that last exactly as long as a test wants."""

from tests.support.cluster import until


def gated(name="gate", before="", after=""):
    """Runs until the file `name` exists in the workspace."""
    return {"command": f"{before or ':'}; until [ -e {name} ]; do sleep 0.05; done; {after or ':'}"}


def printed(run, outcome, text):
    """Wait until a call has printed `text`, and return all its output."""
    return until(lambda: text in (output := run.output(outcome.id).text) and output)


def running(run, outcome):
    return until(lambda: (now := run.get(outcome.id)).status == "running" and now)


def pids_in(path, count=1):
    return until(
        lambda: path.exists() and len(pids := path.read_text().split()) >= count and list(map(int, pids))
    )


def sh(run, command, **options):
    return run.call("shell", {"command": command}, **options)

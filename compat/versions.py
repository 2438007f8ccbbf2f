"""The releases and today's code, each run as a program in its own environment."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.cluster import Service, as_variables, clean_environment

PROGRAMS = Path(__file__).parent / "programs"


# A version is the folder that holds its `python` and `reprieve`.
FIRST, RELEASE = (Path(__file__).parent / ".venv" / commit / "bin" for commit in ("8bfb6b3", "5bf2fc6"))
TODAY = Path(sys.executable).parent


class Project:
    """A folder and its settings, in which either version can be run."""

    def __init__(self, folder, **settings):
        self.folder = folder
        usual = {"tool_modules": ["own_tools"], "breaker": {"cooldown": "1h"}, "drain": 1}
        self.env = clean_environment() | as_variables(usual | settings)
        self.env |= {"PYTHONPATH": str(PROGRAMS), "XDG_STATE_HOME": str(folder / "state")}
        # Closing the release's client can cut an unbuffered write short.
        self.env.pop("PYTHONUNBUFFERED", None)
        self._services = []

    def _output(self, *argv, exits=0):
        done = self.attempt(*argv)
        assert done.returncode == exits, f"{argv}\n{done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def program(self, version, name, *arguments):
        """Run a file in programs/. Its arguments and its output are JSON."""
        return self._output(version / "python", PROGRAMS / f"{name}.py", *map(json.dumps, arguments))

    def attempt(self, *argv):
        return subprocess.run(argv, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=90)

    def cli(self, version, *arguments, exits=0):
        return self._output(version / "reprieve", *arguments, "--json", exits=exits)

    def _serve(self, version, arguments, ready, **settings):
        env = self.env | as_variables(settings)
        self._services.append(Service([version / "reprieve", *arguments], self.folder, env))
        self._services[-1].until_logged(ready)
        return self._services[-1]

    def worker(self, version, *categories, until="is ready", **settings):
        flags = [f"--category={name}" for name in categories]
        return self._serve(version, ["worker", *flags], until, **settings)

    def up(self, version):
        return self._serve(version, ["up", "--no-flower"], "Ready")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self._services:
            service.stop(signal.SIGTERM)


def losses(old, new, where=""):
    """Everything in `old` that `new` lacks or has changed. A new key in a dictionary is no loss."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{where}/{key} is gone" for key in old if key not in new]
        kept = (key for key in old if key in new)
        return gone + [loss for key in kept for loss in losses(old[key], new[key], f"{where}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return losses(dict(enumerate(old)), dict(enumerate(new)), where)
    return [] if old == new else [f"{where} was {old!r:.300}, and is {new!r:.300}"]

"""The values that a worker gives only to certain tools, and those that it masks. None leaves this host."""

import os
from collections.abc import Iterable
from itertools import count

from reprieve_policies.limits.rules import Rules, ToolRule
from reprieve_scheduler.errors import SettingsError
from reprieve_scheduler.masking import SHORTEST_SECRET, Masker
from reprieve_scheduler.settings.credentials import credentials
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.sources import dotenv_variables

# A command may rewrite .env, and reading it again must not hold up the worker.
_LARGEST_REREAD = 32 * 2**10
_MOST_FORMER = 200


class Secrets:
    """Read from the environment, or else from .env. A process needs only those of the tools that it runs."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.names = {name for rule in rules.tools.values() for name in rule.secrets or ()}
        on_file = dotenv_variables() if self.names - os.environ.keys() else {}
        self.values = {
            name: value for name in sorted(self.names) if (value := os.environ.get(name) or on_file.get(name))
        }
        for name, value in self.values.items():
            if len(value.strip()) < SHORTEST_SECRET:
                raise SettingsError(
                    f"the secret {name} has fewer than {SHORTEST_SECRET} characters, so masking it would "
                    "spoil ordinary text: use a longer value, or take it out of `secrets`"
                )
        self.masker = Masker(self.values)

    def of(self, *tools: str) -> dict[str, str]:
        """The variables that these tools get, as far as they are set."""
        return {name: self.values[name] for name in self._wanted(tools) if name in self.values}

    def taken_out_of(self, environment: dict[str, str]) -> dict[str, str]:
        """Any other variable that holds one goes too."""
        return {
            name: value
            for name, value in environment.items()
            if name not in self.names and not self.masker.finds(value)
        }

    def lack_of(self, tool: str) -> str | None:
        """Why the tool cannot run here."""
        if missing := sorted(self._wanted([tool]) - self.values.keys()):
            return f"{tool} needs the secret {missing[0]}, which is not in the worker's environment or .env"
        return None

    def _wanted(self, tools: Iterable[str]) -> set[str]:
        if not self.names:
            return set()
        rules = (self._rules.rule_for(tool, ToolRule()) for tool in tools)
        return {name for rule in rules for name in rule.secrets or ()}


class CurrentMasker:
    """Masks what is in .env now, and also what was: a copy of the file may be left."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._version = self._version_on_disk()
        self._masker = Masker(credentials(settings))

    def __call__(self) -> Masker:
        if (version := self._version_on_disk()) and version != self._version:
            self._version, values = version, credentials(self._settings)
            current = set(values.values())
            former = [(name, value) for name, value in self._masker.values.items() if value not in current]
            for name, value in former[:_MOST_FORMER]:
                names = (f"{name.partition(' former ')[0]} former {n}" if n else name for n in count())
                values[next(each for each in names if each not in values)] = value
            self._masker = Masker(values)
        return self._masker

    def _version_on_disk(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(".env")  # noqa: PTH116 (a Path would take longer than the check)
        except OSError:
            return None
        is_small = status.st_size <= _LARGEST_REREAD
        return (status.st_ino, status.st_ctime_ns, status.st_size) if is_small else None

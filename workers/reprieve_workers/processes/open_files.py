"""The limit on open files. Each job holds a few, and the usual soft limit is 256 or 1,024."""

import resource
from contextlib import suppress

from reprieve_scheduler.errors import SettingsError

# A keeper gives its program descriptors that are numbered up to 99.
_FEWEST = 128


def require_enough_files() -> None:
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < _FEWEST:
        raise SettingsError(
            f"the limit on open files is {limit}, and a worker needs at least {_FEWEST}: raise `ulimit -n`"
        )


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 65_536)), hard)
        )

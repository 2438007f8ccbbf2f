"""The limit on open files. Each job holds a few, and the usual soft limit is 256 or 1,024."""

import resource
from contextlib import suppress

from reprieve_scheduler.errors import SettingsError

# A keeper gives its program descriptors that are numbered up to 99.
_FEWEST = 128


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < _FEWEST:
        raise SettingsError(
            f"the limit on open files is {hard}, and a worker needs at least {_FEWEST}: raise `ulimit -n`"
        )
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 65_536)), hard)
        )

"""The system programs that a private stack needs."""

import shutil

from reprieve_scheduler.errors import SettingsError


def find_redis() -> str:
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return found
    if shutil.which("brew"):
        line = "brew install redis ripgrep"
    elif shutil.which("apt-get"):
        line = "sudo apt-get install redis-server ripgrep"
    else:
        line = "conda install -c conda-forge redis-server ripgrep"
    raise SettingsError(f"neither redis-server nor valkey-server is on PATH: run `{line}`, or set redis_url")

"""Keeps a forked child from holding sockets whose closing tells others that this process has gone."""

import os
from contextlib import suppress
from pathlib import Path

_sockets: dict[int, os.stat_result] = {}


def close_in_forks(descriptor: int) -> None:
    _sockets[descriptor] = os.fstat(descriptor)


def _close_inherited() -> None:
    with suppress(OSError), Path(os.devnull).open("rb") as nothing:
        for descriptor, socket in _sockets.items():
            with suppress(OSError):
                # The number may have been reused. If not, it stays taken, since an object still owns it.
                if os.path.samestat(os.fstat(descriptor), socket):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _sockets.clear()


os.register_at_fork(after_in_child=_close_inherited)

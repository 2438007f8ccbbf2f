"""Carries latency samples from one private stack to the next, in a file. Runs and jobs are not carried."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from reprieve_scheduler.errors import ReprieveError
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.settings.model import Settings

Samples = dict[str, list[float]]

_SAVE_EVERY = 30
_MOST_KEYS = 5000


@asynccontextmanager
async def keeping_learning(settings: Settings, file: Path) -> AsyncIterator[None]:
    ledger = Ledger(settings)
    await ledger.add_latency(_read(file))
    saved = await ledger.read_latency()

    async def save() -> None:
        # A stack that cannot save its samples still works. It only has to learn them again.
        with suppress(OSError, ReprieveError):
            now = await ledger.read_latency()
            if changed := {name: samples for name, samples in now.items() if samples != saved.get(name)}:
                _update(file, changed)
                saved.update(changed)

    async def keep_saving() -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            await save()

    saving = asyncio.create_task(keep_saving())
    try:
        yield
    finally:
        saving.cancel()
        await save()
        await ledger.link.close()


def _read(file: Path) -> Samples:
    with suppress(OSError, ValidationError):
        return TypeAdapter(Samples).validate_json(file.read_bytes())
    return {}


def _update(file: Path, changed: Samples) -> None:
    """Only what changed is replaced, because another stack may be serving the same workspace."""
    others = [(name, samples) for name, samples in _read(file).items() if name not in changed]
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(dict([*others, *changed.items()][-_MOST_KEYS:])))
    draft.replace(file)

"""Keeps a mask that a caller has read from being written, or used, in place of its value."""

from typing import Any

from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.masking import Masker, masks_in
from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.secrets import CurrentMasker

_IN_A_COMMAND = "Have the command read the value from the variable or file that holds it. "


class Masks:
    """One worker may show a mask and another be asked to write it, so workers share their masks' names."""

    def __init__(self, settings: Settings) -> None:
        self._current = CurrentMasker(settings)
        self.refresh()

    def refresh(self) -> Masker:
        self.masker = self._current()
        return self.masker

    async def publish(self, ledger: Ledger) -> None:
        self._ledger, self._published = ledger, self.masker
        await ledger.publish_masks(list(self._published.values))

    async def objection(self, given: Any, tool: str) -> str | None:
        """Text that only looks like a mask, such as "[secret sauce]", passes."""
        if self.masker is not self._published:
            await self.publish(self._ledger)
        names = masks_in(given)
        masks = [name for name in names if name in self._published.values]
        if names and not masks:
            everyones = set(await self._ledger.command("SMEMBERS", key("masks")))
            masks = [name for name in names if name.encode(errors="replace") in everyones]
        if not masks:
            return None
        return (
            f"[secret {masks[0]}] is a mask that is shown in place of a hidden value. It is not the value, "
            f"and files do not contain it. {_IN_A_COMMAND if tool == 'shell' else ''}"
            "To change a file that holds the value, leave the mask out, and edit only the text around it"
        )

"""Carries out what the ledger tells a running call: to stop, become a job, or take input or Ctrl-C."""

import asyncio
from typing import Protocol

from reprieve_workers.runtime.context import WorkerContext
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.runtime.interrupts import press_ctrl_c

AS_INSTRUCTED = Result("cancelled")
_LOOK_AGAIN_AFTER = 0.02


class Call(Protocol):
    token: str
    execution: Execution | None

    @property
    def working(self) -> bool: ...
    def stop(self, outcome: Result, hurry: bool) -> None: ...
    def promote(self) -> None: ...
    def look_soon(self) -> None: ...


class Instructions:
    def __init__(self, worker: WorkerContext, call: Call) -> None:
        self._worker, self._call = worker, call
        self.seen = self.inputs_seen = self.interrupts_seen = 0
        self._reading = asyncio.Lock()
        self._awaits_room = False

    @property
    def heard(self) -> int:
        """The inputs and interrupts that the call has had."""
        return self.inputs_seen + self.interrupts_seen

    def read_soon(self) -> None:
        self._worker.tasks.launch(self._read())

    async def _read(self) -> None:
        ledger, call = self._worker.ledger, self._call
        async with self._reading:
            if not (told := await ledger.read_instructions(call.token, self.inputs_seen, self._has_room())):
                call.stop(AS_INSTRUCTED, hurry=True)  # The call is no longer ours.
                return
            if told.stop:
                call.stop(AS_INSTRUCTED, hurry=bool(told.stop.hurry))
            elif told.promote and call.working:
                call.promote()
            if told.interrupts > self.interrupts_seen:
                await self._interrupt(told.interrupts)
            if told.inputs and not await ledger.is_replicated(call.token):
                return  # If a failover lost an input that we had counted, we would skip the next.
            for message in told.inputs:
                objection = await self._worker.toolbox.masks.objection(message.text, "shell")
                if not (call.execution and call.execution.on_input):
                    return  # Its input is not open yet. The next heartbeat reads the instructions again.
                self.inputs_seen += 1
                if objection:
                    call.execution.output.write(f"\n[That input was not sent: {objection}.]\n")
                else:
                    call.execution.on_input(message.text, message.eof)
                call.look_soon()
            self.seen = told.count
            if told.more and not self._awaits_room:
                self._awaits_room = True
                self._worker.tasks.launch(self._read_on())

    async def _interrupt(self, count: int) -> None:
        """It goes ahead of any input that the command has not read, as at a terminal."""
        call = self._call
        while call.working and call.execution and not (call.execution.tree and call.execution.tree.pid):
            await asyncio.sleep(_LOOK_AGAIN_AFTER)
        if call.working and call.execution:
            self.interrupts_seen = count
            press_ctrl_c(call.execution)
            call.look_soon()

    def _has_room(self) -> bool:
        """Input that the command is not ready for stays in Redis, where it is bounded."""
        return not self._call.execution or self._call.execution.has_room_for_input()

    async def _read_on(self) -> None:
        while self._call.working and not self._has_room():
            await asyncio.sleep(_LOOK_AGAIN_AFTER)
        self._awaits_room = False
        if self._call.working:
            await self._read()

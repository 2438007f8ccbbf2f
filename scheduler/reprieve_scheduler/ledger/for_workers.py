"""The ledger's methods that only workers use."""

from contextlib import suppress
from typing import Literal

from reprieve_policies.limits.gates import Gate
from reprieve_scheduler.encoding import sparse, to_json
from reprieve_scheduler.errors import Unreachable
from reprieve_scheduler.ledger.messages import (
    Beat,
    Chore,
    Claim,
    Instructions,
    OwnedState,
    Piece,
    Promotion,
    Report,
)
from reprieve_scheduler.ledger.records import (
    LuaList,
    StoredResult,
    WaitRecord,
    WorkerRecord,
)
from reprieve_scheduler.ledger.requests import Requests
from reprieve_scheduler.ledger.scripts import size_of
from reprieve_scheduler.ledger.stored_results import encode_result

_PIECE_CHARS = 2**17  # No script may hold Redis for long, so long output is sent in parts.


class WorkerRequests(Requests):
    async def claim(
        self,
        id: str,
        queue: str,
        token: str,
        worker: str,
        lease: float,
        host: str,
        gates: list[Gate] | None = None,
    ) -> Claim | None:
        """`queue` is where its message was, and `gates` are for a call that no rules were known for."""
        return await self._run(
            "claim",
            Claim | None,
            id=id,
            queue=queue,
            token=token,
            worker=worker,
            lease=lease,
            host=host,
            gates=gates,
        )

    async def settle(self, token: str, disk: str | None, former: str | None) -> bool:
        return await self._run("settle", bool, token=token, disk=disk, former=former)

    async def pace(self, token: str) -> None:
        await self._run("pace", None, token=token)

    async def is_replicated(self, token: str) -> bool:
        """Whether the attempt still owns its call, and the replicas know it."""
        if not self.replicas.are_awaited:
            return True
        asker = self.with_timeout(1)
        asker.link = self.replicas.link
        with suppress(Unreachable):
            # Both answers must come over one connection, or they could be two different primaries'.
            lost = await asker.link.connect(1)
            if await asker.read_instructions(token, 0, has_room=False):
                return not await self.replicas.shortfall(1) and not lost.done()
        return False

    async def decline(
        self, token: str, why: str, unfit: list[str], lack: Literal["tool", "folder", "disk"]
    ) -> None:
        await self._run("decline", None, token=token, why=why, unfit=unfit, lack=lack)

    async def read_instructions(
        self, token: str, inputs_seen: int, has_room: bool = True
    ) -> Instructions | None:
        return await self._run(
            "read_instructions", Instructions | None, token=token, inputs_seen=inputs_seen, has_room=has_room
        )

    async def progress(
        self,
        token: str,
        result: StoredResult,
        text: str,
        piece: Piece | None,
        *,
        quiet: float | None = None,
        waiting: WaitRecord | None = None,
        promotion: Promotion | None = None,
        label: str | None = None,
        has_listened: bool = False,
    ) -> None:
        stored, text = to_json(sparse(result)), await self._send_ahead(token, text, piece)
        await self._run(
            "progress",
            None,
            stored,
            text,
            token=token,
            piece=piece,
            quiet=quiet,
            waiting=waiting,
            promotion=promotion,
            label=label,
            has_listened=has_listened,
        )

    async def finish(
        self,
        token: str,
        report: Report,
        result: StoredResult | None = None,
        text: str = "",
        piece: Piece | None = None,
        value_json: bytes | None = None,
    ) -> None:
        stored, text = encode_result(result, value_json), await self._send_ahead(token, text, piece)

        async def write() -> None:
            await self._run("finish", None, stored, text, token=token, report=report, piece=piece)

        await write()
        self._reported.keep(token, write, size_of((stored, text, *(report.shell or {}).values())))

    async def finish_again(self, token: str, otherwise: Report) -> None:
        """For an attempt whose report Redis took and then lost, as in a failover."""
        await self._reported.repeat(token, lambda: self.finish(token, otherwise))

    async def _send_ahead(self, token: str, text: str, piece: Piece | None) -> str:
        """Appends all but the last piece of a long text, and returns that."""
        if not piece:
            return text
        start, sent = piece.ends_at - len(text), 0
        while len(text) - sent > _PIECE_CHARS:
            sent += _PIECE_CHARS
            ahead = Piece(ends_at=start + sent, kept=piece.kept)
            await self._run("append_output", None, text[sent - _PIECE_CHARS : sent], token=token, piece=ahead)
        return text[sent:]

    async def heartbeat(
        self, worker: WorkerRecord, activity: dict[str, float], runs: list[str], directions: str
    ) -> Beat:
        """`activity` is the seconds since each call last worked, and `runs` those it keeps state for."""
        return await self._run(
            "heartbeat", Beat, worker=worker, activity=activity, runs=runs, directions=directions
        )

    async def review_workspaces(
        self, worker: str, copies: dict[str, int], *, draining: bool, locked: bool = False
    ) -> dict[str, Chore]:
        return await self._run(
            "review_workspaces",
            dict[str, Chore],
            worker=worker,
            copies=copies,
            draining=draining,
            locked=locked,
        )

    async def read_workspace(self, run: str, found: int) -> OwnedState | None:
        """Its `last_copy` is a new number, above the one that was `found` on the disk."""
        return await self._run("read_workspace", OwnedState | None, run=run, found=found)

    async def adopt_workspace(self, run: str, worker: str, copy: int | None) -> bool:
        return await self._run("adopt_workspace", bool, run=run, worker=worker, copy=copy)

    async def note_snapshot(self, run: str, snapshot: str, by: str | None = None) -> None:
        await self._run("note_snapshot", None, run=run, snapshot=snapshot, by=by)

    async def replace_shell(self, run: str, shell: dict[str, str]) -> None:
        await self._run("replace_shell", None, to_json(shell), run=run)

    async def migrate(self) -> list[str]:
        """The workers of an older release that stand in the way, if any do."""
        return await self._run("migrate", LuaList[str], migrating=True)

    async def retire(self, worker: str, why: str) -> None:
        while not await self._run("retire", bool, worker=worker, why=why):
            pass

    async def publish_offer(
        self,
        worker: str,
        id: str,
        categories: list[str],
        offer: bytes,
        gates: list[Gate],
        webhooks: dict[str, str] | None = None,
    ) -> None:
        await self._run(
            "publish_offer",
            None,
            offer,
            worker=worker,
            id=id,
            categories=categories,
            gates=gates,
            webhooks=webhooks,
        )

    async def publish_masks(self, names: list[str]) -> None:
        await self._run("publish_masks", None, names=names)

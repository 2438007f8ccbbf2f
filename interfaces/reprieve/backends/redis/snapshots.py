"""Snapshots' archives, straight from the store."""

from collections.abc import AsyncIterator

from reprieve_scheduler.errors import TreeError, UsageError
from reprieve_scheduler.storage.store import in_thread
from reprieve_scheduler.trees.snapshots import Snapshots


class StoredSnapshots:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots

    async def put(self, archive: AsyncIterator[bytes]) -> str:
        id, writer = self._snapshots.writer()
        try:
            async for chunk in archive:
                await in_thread(writer.write, chunk)
            await in_thread(writer.commit)
            await in_thread(self._snapshots.check_start, id)
        except BaseException as error:
            await in_thread(writer.abort)
            if isinstance(error, TreeError):
                raise UsageError(f"{error}: make it with `tar --zstd -c .`") from None
            raise
        return id

    async def get(self, id: str) -> AsyncIterator[bytes]:
        async for chunk in self._snapshots.store.stream(await in_thread(self._snapshots.use, id)):
            yield chunk

    async def delete(self, id: str) -> None:
        await in_thread(self._snapshots.delete, id)

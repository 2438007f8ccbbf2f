"""How a script is sent: over which connection, in a batch or alone, and whether replicas must hold it."""

from typing import TYPE_CHECKING, Any, Self, TypeVar

from reprieve_scheduler.encoding import parse, present, to_json
from reprieve_scheduler.ledger.batches import Batches
from reprieve_scheduler.ledger.keys import key
from reprieve_scheduler.ledger.messages import (
    Page,
)
from reprieve_scheduler.ledger.recent import RecentWrites
from reprieve_scheduler.ledger.records import (
    View,
)
from reprieve_scheduler.ledger.scripts import run_script, size_of
from reprieve_scheduler.redis.link import Argument, Link
from reprieve_scheduler.redis.replication import Replicas
from reprieve_scheduler.settings.model import Settings

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

_BULK_BYTES = 2**15

# A caller is told that these are done only once a failover cannot undo them.
_ABOUT_RUNS = {"start_run", "begin_step", "spend", "land", "store_landing", "close_run"}
_PROMISES = {*_ABOUT_RUNS, "submit", "send", "interrupt", "cancel"}
# A job's result waits for replicas only this long, since it is delivered again if a failover loses it.
_COMPLETION_WAITS = 0.5


class Requests:
    def __init__(self, settings: Settings) -> None:
        self.link = Link(settings.address, settings.redis_timeout)
        self.timeout = settings.redis_timeout
        # A worker's heartbeats must not wait behind a large result, large arguments or a WAIT.
        self._bulk, self._claims = self.link.branch(), self.link.branch()
        self.replicas = Replicas(self.link, settings, key("replicated"))
        self._batches = Batches()
        self._reported = RecentWrites()
        self._undelivered: dict[str, str] = {}
        self._received: set[str] = set()
        self._db = settings.address().db if settings.redis_url else 0

    def with_timeout(self, seconds: float) -> Self:
        """The same ledger, but one that waits this long for Redis before it raises Unreachable."""
        other = object.__new__(type(self))  # Each call needs two, and `copy` takes ten times as long.
        other.__dict__ = self.__dict__ | {"timeout": seconds}
        return other

    async def command(self, *command: Argument) -> Any:
        """A plain read, for what is too long to do inside a script."""
        return await self.link.require(*command)

    async def _run(self, script: str, answer: "TypeForm[T]", /, *payloads: Argument, **inputs: object) -> T:
        """The script reads `inputs` as `input`, and `make lint` checks that their names agree."""
        arguments = (to_json(present(db=self._db, width=1 + len(payloads), **inputs)), *payloads)
        is_large = size_of(arguments) > _BULK_BYTES
        is_bulk = is_large and script in ("progress", "append_output", "finish")
        link = self._bulk if is_bulk else self._claims if script == "claim" else self.link
        batches = self._batches if script in ("submit", "claim", "finish") and not is_large else None

        async def ask(seconds: float) -> T:
            return parse(answer, await run_script(link, script, arguments, seconds, batches))

        if script in _PROMISES:
            return await self.replicas.confirmed(ask, self.timeout)
        if script == "take_completions" or inputs.get("acknowledge") or inputs.get("which") == "completions":
            return await self.replicas.confirmed(ask, self.timeout, _has_results, at_most=_COMPLETION_WAITS)
        return await ask(self.timeout)


def _has_results(answer: object) -> bool:
    views = answer.calls if isinstance(answer, Page) else [answer]
    return any(isinstance(view, View) and view.call.finished for view in views)

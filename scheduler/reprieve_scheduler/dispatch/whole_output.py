"""Reads a call's output, whose head is in its result, whose end is in Redis, and the rest in a log."""

import asyncio
from dataclasses import dataclass, replace

from reprieve_scheduler.dispatch import line_search
from reprieve_scheduler.dispatch.line_search import Found, Hit, Search
from reprieve_scheduler.dispatch.questions import Questions, Topic, Unanswered
from reprieve_scheduler.errors import UsageError
from reprieve_scheduler.ledger.messages import StoredOutput
from reprieve_scheduler.ledger.records import LogRecord
from reprieve_scheduler.ledger.store import Ledger
from reprieve_scheduler.results.indexed_text import IndexedText
from reprieve_scheduler.results.outcome import Output

LAST_CURSOR, LONGEST_READ = 10**13, 16_000_000

_PAGE_CHARS = 2**18
_LONGEST_PATTERN = 1000
_FIRST_TRY = 2**13
_REMOVED = "no longer kept: its log was removed from its worker's disk"
_UNANSWERED = "out of reach: they are on the disk of a worker that {}"


@dataclass(kw_only=True)
class LogPage:
    name: str
    cursor: int
    chars: int


@dataclass(kw_only=True)
class LogSearch:
    name: str
    search: Search


# The answer is None if the log has been removed.
READ_LOG = Topic[LogPage, str | None]("read-log", LogPage, str | None, seconds=5)
SEARCH_LOG = Topic[LogSearch, Found | None](
    "search-log", LogSearch, Found | None, seconds=2 * line_search.SECONDS
)


class WholeOutput:
    """Reading a call from the ledger comes first, and shows that the run has it."""

    def __init__(self, ledger: Ledger, questions: Questions) -> None:
        self._ledger, self._questions = ledger, questions
        self._searches = asyncio.Semaphore(line_search.AT_ONCE)

    async def read(
        self, run: str, id: str, cursor: int, limit: int | None, pattern: str | None, tail: int | None
    ) -> Output:
        limit = min(limit or LONGEST_READ, LONGEST_READ)
        check_selection(pattern, tail)
        if pattern is not None:
            chars = min(limit, line_search.MOST_CHARS)
            search = Search(pattern=pattern, cursor=cursor, chars=chars, last=tail)
            return await self._matching(run, id, search)
        if tail:
            return await self._last_lines(run, id, cursor, limit, tail)
        return (await self._page(run, id, cursor, limit))[0]

    async def search_log(self, log: LogRecord, search: Search) -> Found | None:
        """None if the log has been removed. Raises Unanswered."""
        return await self._questions.ask(log.folder, SEARCH_LOG, LogSearch(name=log.name, search=search))

    async def _page(self, run: str, id: str, cursor: int, limit: int) -> tuple[Output, str]:
        """With why any of it is missing."""
        stored = await self._ledger.read_output(run, id, cursor, limit)
        log, logged = stored.log, []
        at, stop, why = max(cursor, len(stored.head)), min(stored.start, cursor + limit), _why_short(stored)
        try:
            while log and log.name and at < stop:
                wanted = LogPage(name=log.name, cursor=at, chars=min(stop - at, _PAGE_CHARS))
                if not (text := await self._questions.ask(log.folder, READ_LOG, wanted)):
                    why = _REMOVED if text is None and not log.cut else why
                    break
                logged.append((at := at + len(text), text))
        except Unanswered as error:
            why = _UNANSWERED.format(error)
        stored.chunks[:0] = logged
        return _joined(stored, cursor, limit, why), why

    async def _last_lines(self, run: str, id: str, cursor: int, limit: int, lines: int) -> Output:
        end, size = (await self._ledger.read_output(run, id, LAST_CURSOR)).end, _FIRST_TRY
        while True:
            start = max(cursor, end - min(size, limit))
            page, why = await self._page(run, id, start, max(1, end - start))
            if page.omitted:  # What comes before the gap is not among the last lines.
                stored = await self._ledger.read_output(run, id, start)
                page = replace(_joined(stored, max(start, stored.start), limit), omitted=page.omitted)
            earlier, *last = page.text.removesuffix("\n").rsplit("\n", min(lines, limit))
            if len(last) == lines:
                return replace(page, text=page.text[len(earlier) + 1 :], omitted=0)
            if page.omitted:
                return replace(page, text=_lost("earlier characters", why).lstrip() + page.text)
            if start == cursor:
                return page
            if size >= limit:
                note = f"[… there is room only for the last {limit:,} characters, from cursor={start} …]"
                return replace(page, text=f"{note}\n{page.text}")
            size *= 8

    async def _matching(self, run: str, id: str, search: Search) -> Output:
        stored = await self._ledger.read_output(run, id, search.cursor, 1)
        early, why = await self._search_before_redis(stored, search)
        parts, at = [early] if early else [], max(search.cursor, early.end if early else 0)
        if not early or (early.end < stored.end and (search.last or not early.more)):
            if early and stored.start <= early.last_line:  # A line that lies in both is searched whole.
                at = max(search.cursor, early.last_line, *(hit.stop for hit in early.hits))
            # Without a log, lines are counted from the start.
            stored = await self._ledger.read_output(run, id, at if stored.log else 0)
            parts.append(await self._search_here(_in_redis(stored), replace(search, cursor=at)))
        hits = [hit for part in parts for hit in part.hits][-(search.last or 0) :]
        kept = line_search.within(hits, search)
        text, more = _listed(kept), kept != hits or any(part.more for part in parts)
        # A line that has not ended is searched again next time.
        cursor = max(search.cursor, parts[-1].end if stored.done else parts[-1].last_line)
        if more and search.last:
            text = f"[… earlier lines match too, and there is no room for them …]\n{text}"
        elif more:
            cursor = kept[-1].stop
            text += f"[… more lines match: narrow the pattern, or search on with cursor={cursor} …]\n"
        if omitted := max(0, stored.start - at):
            text = f"[… {omitted:,} characters were not searched, as they are {why} …]\n{text}"
        return Output(text, cursor, omitted, stored.done and cursor >= stored.end)

    async def _search_before_redis(self, stored: StoredOutput, search: Search) -> tuple[Found | None, str]:
        """In the log, or failing that in the head. With why that may stop short."""
        log, found, why = stored.log, None, _why_short(stored)
        if stored.start <= search.cursor:
            return None, why
        try:
            if log and log.name and not (found := await self.search_log(log, search)) and not log.cut:
                why = _REMOVED
        except Unanswered as error:
            why = _UNANSWERED.format(error)
        if len(stored.head) > max(search.cursor, found.end if found else 0):
            found = await self._search_here(IndexedText.of(stored.head), search)
        return found, why

    async def _search_here(self, text: IndexedText, search: Search) -> Found:
        async with self._searches:
            return await asyncio.to_thread(line_search.find, text, search)


def _joined(stored: StoredOutput, cursor: int, limit: int, why_missing: str = "") -> Output:
    """The head in the result, then the chunks. There may be gaps between them."""
    texts, room, position, omitted = [], limit, cursor, 0
    for end, chunk in [(len(stored.head), stored.head), *stored.chunks]:
        if end <= position or room <= 0:
            continue
        if (start := end - len(chunk)) > position:
            texts.append(_lost(f"{start - position:,} characters", why_missing))
            omitted, position, room = omitted + start - position, start, room - len(texts[-1])
        texts.append(chunk[position - start :][: max(1, room)])
        position, room = position + len(texts[-1]), room - len(texts[-1])
    return Output("".join(texts), position, omitted, stored.done and position >= stored.end)


def _lost(what: str, why: str) -> str:
    return f"\n[… {what} omitted, and {why} …]\n"


def _in_redis(stored: StoredOutput) -> IndexedText:
    if not stored.chunks:
        return IndexedText.of("", stored.chars) if stored.chars else IndexedText.of(stored.head)
    text, log = stored.text, stored.log
    lines = log.lines - text.count("\n", 0, max(0, log.chars - stored.start)) if log else 0
    return IndexedText.of(text, stored.start, max(0, lines))


def _listed(hits: list[Hit]) -> str:
    """Each group of lines starts with the cursor that reads on from there."""
    stops = [None, *(hit.stop for hit in hits)]
    groups = zip(hits, stops, strict=False)
    return "".join(
        ("" if hit.start == stop else f"-- cursor={hit.start}\n") + hit.text for hit, stop in groups
    )


def _why_short(stored: StoredOutput) -> str:
    if not (log := stored.log):
        return "no longer kept"
    if log.cut or stored.done:
        return f"no longer kept: {log.cut or 'its worker did not finish writing its log'}"
    return "not yet on its worker's disk: try again"


def check_selection(pattern: object, tail: object) -> None:
    if tail is not None and (type(tail) is not int or tail < 1):
        raise UsageError("tail must be a whole number of lines, 1 or more")
    if pattern is None:
        return
    if not isinstance(pattern, str) or len(pattern) > _LONGEST_PATTERN:
        raise UsageError(f"pattern must be a regular expression of up to {_LONGEST_PATTERN:,} characters")
    if "\n" in pattern or "\0" in pattern or pattern != pattern.encode(errors="replace").decode():
        raise UsageError("pattern matches within one line of text, so it cannot hold a line break or a NUL")

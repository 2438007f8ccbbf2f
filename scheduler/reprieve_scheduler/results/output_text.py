"""A call's output and value as a model reads them.

A position counts the characters of the whole output, as a cursor does, and then those of the value.
"""

import json
from dataclasses import dataclass

from reprieve_policies.limits.program_calls import is_for_programs
from reprieve_scheduler.results.facts import CallFacts, JsonText

_LONGEST_VALUE = 16_000
_SHORT_LINE = 500
_WRAPPED = '{"result":'
_SEARCHES = ("grep", "search_files", "glob")


@dataclass(frozen=True)
class Shown:
    """The positions that a model has read to."""

    unbroken: int = 0
    furthest: int = 0
    """Whatever it skipped on the way."""


def body(call: CallFacts, start: int = 0) -> str:
    """The output and the value from position `start` on. A long one loses its middle."""
    half, end, value = len(call.output) // 2, _output_length(call), _value(call)
    output = _joined(call, start, 0, call.output[:half], call.omitted, call.output[half:])
    head, rest = value[: _LONGEST_VALUE // 2], value[_LONGEST_VALUE // 2 :]
    tail = rest[-_LONGEST_VALUE // 2 :]
    parts = [output.rstrip("\n"), _joined(call, start, end, head, len(rest) - len(tail), tail)]
    return "\n".join(filter(None, parts))


def length(call: CallFacts) -> int:
    return _output_length(call) + len(_value(call))


def value_after(call: CallFacts, position: int) -> str:
    return _value(call)[max(0, position - _output_length(call)) :]


def not_repeated(call: CallFacts, count: int) -> str:
    has = "has those that are kept" if call.log_cut else "has them"
    return f"[… {count:,} earlier characters are not repeated: job_output id={call.id} {has} …]"


def line_start(call: CallFacts, position: int) -> int:
    """The start of a short line that goes on past `position`, or else that position."""
    at = position - (call.omitted if position > len(call.output) // 2 else 0)
    if at < len(call.output) // 2 < position and call.omitted:
        return position
    begun = len(call.output[:at].rpartition("\n")[2])
    return position - begun if begun <= _SHORT_LINE and call.output[at : at + 1].strip("\n") else position


def _joined(call: CallFacts, start: int, head_at: int, head: str, omitted: int, tail: str) -> str:
    gap_at, tail_at = max(start, head_at + len(head)), head_at + len(head) + omitted
    is_output = gap_at < _output_length(call)
    which = f"only some. The rest are gone: {call.log_cut}" if is_output and call.log_cut else "them"
    how = f"job_output id={call.id} cursor={gap_at} reads {which}"
    gap = f"\n[… {tail_at - gap_at:,} characters omitted: {how} …]\n"
    gap += "[Its pattern searches the output, and its tail gives the last lines.]\n" * is_output
    return (
        head[max(0, start - head_at) :] + (gap if gap_at < tail_at else "") + tail[max(0, start - tail_at) :]
    )


def _output_length(call: CallFacts) -> int:
    return len(call.output) + call.omitted


def _value(call: CallFacts) -> str:
    """Empty if the output says all that the value does."""
    if is_for_programs(call.tool):  # Its value is for the client's own use.
        return ""
    text, value = call.output.rstrip("\n"), call.value
    if text and isinstance(value, JsonText):
        bare = value.text[len(_WRAPPED) : -1] if value.text.startswith(_WRAPPED) else value.text
        return "" if _repeats(call, text, bare) else value.text
    if not text or not isinstance(value, dict):
        return _as_text(value)
    # These built-in tools say in their output when it is incomplete. Their values are for programs.
    if call.tool in _SEARCHES and list(value) == ["complete"]:
        return ""
    if call.tool == "web_fetch" and list(value) == ["url", "status", "complete"]:
        return "" if value["url"].rstrip("/") == call.label.rstrip("/") else f"[Fetched from {value['url']}]"
    # MCP tools give their result twice, as text and as an object.
    inner = value["result"] if list(value) == ["result"] else value
    if isinstance(inner, dict) or call.omitted:
        repeated = _repeats(call, text, _as_text(inner))
    else:
        repeated = f"\n{text}".endswith(f"\n{_as_text(inner).rstrip()}")
    return "" if repeated else _as_text(value)


def _repeats(call: CallFacts, output: str, value: str) -> bool:
    """Spacing aside. An output that lost its middle can only be compared by its end."""
    tail, value = "".join(output[len(output) // 2 + 1 :].split()), "".join(value.split())
    return "".join(output.split()).endswith(value) or bool(call.omitted and value.endswith(tail))


def _as_text(value: object) -> str:
    if isinstance(value, str | JsonText):
        return str(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)

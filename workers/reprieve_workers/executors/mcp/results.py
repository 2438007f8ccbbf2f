"""An MCP tool's result as a call's."""

from typing import TYPE_CHECKING

from reprieve_scheduler.encoding import to_json, why_unreadable
from reprieve_workers.runtime.execution import Execution, Result
from reprieve_workers.tools.common.pages import COLOURS, visible

if TYPE_CHECKING:
    from mcp_types import CallToolResult

_LONGEST_ERROR = 2000


def as_output(text: str) -> str:
    """A server's text is data. Read as a terminal's, what comes before a carriage return would be lost."""
    return visible(COLOURS.sub("", text))


def result_of(answer: "CallToolResult", execution: Execution, max_size: int) -> Result:
    texts, attachments = [], []
    for block in answer.content:
        content = block.model_dump(mode="json", by_alias=True, exclude_none=True)
        if (text := content.get("resource", content).get("text")) is not None:
            texts.append(text)
        if block.type != "text":
            attachments.append(content)
    text = as_output("\n".join(texts))
    if answer.is_error and 0 < len(text) <= _LONGEST_ERROR:
        result = Result("failed", error=text)
    else:
        execution.output.write(text)
        result = Result("failed", error="the tool reported an error") if answer.is_error else Result()
    if (size := len(to_json([answer.structured_content, attachments]))) > max_size:
        limit = f"over the limit of {max_size:,} (max_result_size)"
        return Result("failed", error=f"the tool ran, but its result is {size:,} bytes, {limit}")
    if problem := why_unreadable(to_json(answer.structured_content)) or why_unreadable(to_json(attachments)):
        return Result("failed", error=problem)
    result.value, result.attachments = answer.structured_content, attachments or None
    return result

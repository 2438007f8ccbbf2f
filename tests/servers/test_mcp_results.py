from functools import reduce
from types import SimpleNamespace

from mcp_types import CallToolResult

from reprieve_workers.executors.mcp.results import result_of


def test_structured_content_too_deep_to_read_back_fails_its_call():
    deep = reduce(lambda inner, _: {"a": inner}, range(197), 1)
    execution = SimpleNamespace(output=SimpleNamespace(write=len))
    result = result_of(CallToolResult(content=[], structured_content=deep), execution, 2**20)
    assert (result.status, result.value) == ("failed", None) and "nested over 180" in result.error

"""Reprieve's tools for a hand-written agent loop. Each framework has a module of its own in this package."""

from reprieve.adapters._schemas import anthropic_tools, openai_tools
from reprieve.adapters._tool_calls import ToolReply, call_tool

__all__ = ["ToolReply", "anthropic_tools", "call_tool", "openai_tools"]

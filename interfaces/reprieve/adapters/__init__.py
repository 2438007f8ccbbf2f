"""Reprieve's tools for a hand-written agent loop. Each framework has a module of its own in this package."""

from reprieve.adapters._own_loop import anthropic_tools, call_tool, openai_tools
from reprieve.client.field_help import with_field_help
from reprieve.toolcalls.reply import ToolReply

__all__ = ["ToolReply", "anthropic_tools", "call_tool", "openai_tools"]

with_field_help(ToolReply)

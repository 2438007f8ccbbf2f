"""The question that asks a worker for a running call's stacks."""

from reprieve_scheduler.dispatch.questions import Topic

STACKS = Topic("stacks", str, str, seconds=10)
"""It takes the token of the call's attempt. The answer is empty if that has ended."""

"""Runs AI agents' tool calls on Celery and Redis, promoting slow calls instead of killing them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reprieve.client.async_client import AsyncClient
    from reprieve.client.async_run import AsyncRun, AsyncStep
    from reprieve.client.blocking import Client, Run, Step
    from reprieve.stack.private import local
    from reprieve_policies.activity.waits import WaitingOn
    from reprieve_policies.limits.budget import Budget, Remaining
    from reprieve_scheduler.dispatch.toolspec import ToolInfo
    from reprieve_scheduler.errors import (
        NewerFormat,
        NotFound,
        ReprieveError,
        RunClosed,
        SettingsError,
        Unreachable,
        UsageError,
    )
    from reprieve_scheduler.results.facts import Expiry, InFlight, Limits
    from reprieve_scheduler.results.landing import Landing
    from reprieve_scheduler.results.outcome import Expired, Outcome, Output
    from reprieve_workers.tools.context import Context, DependencyError, ToolError
    from reprieve_workers.tools.function_tool import tool

__all__ = [
    "AsyncClient",
    "AsyncRun",
    "AsyncStep",
    "Budget",
    "Client",
    "Context",
    "DependencyError",
    "Expired",
    "Expiry",
    "InFlight",
    "Landing",
    "Limits",
    "NewerFormat",
    "NotFound",
    "Outcome",
    "Output",
    "Remaining",
    "ReprieveError",
    "Run",
    "RunClosed",
    "SettingsError",
    "Step",
    "ToolError",
    "ToolInfo",
    "Unreachable",
    "UsageError",
    "WaitingOn",
    "local",
    "tool",
]

# Searched in order and on demand, so that a runner process which only needs `tool` starts quickly.
_HOMES = (
    "reprieve_workers.tools.context",
    "reprieve_workers.tools.function_tool",
    "reprieve_policies.limits.budget",
    "reprieve_scheduler.errors",
    "reprieve_scheduler.results.facts",
    "reprieve_scheduler.results.outcome",
    "reprieve_scheduler.results.landing",
    "reprieve.client.async_run",
    "reprieve.client.async_client",
    "reprieve.client.blocking",
    "reprieve.stack.private",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'reprieve' has no attribute {name!r}")
    return next(getattr(home, name) for home in map(import_module, _HOMES) if hasattr(home, name))


def __dir__() -> list[str]:
    return __all__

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
    from reprieve_workers.tools.authoring.context import Context, DependencyError, ToolError
    from reprieve_workers.tools.authoring.function_tool import tool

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

# Loaded on demand, so that a program pays only for the names that it uses.
_HOMES = {
    "reprieve.client.async_client": "AsyncClient",
    "reprieve.client.async_run": "AsyncRun AsyncStep",
    "reprieve.client.blocking": "Client Run Step",
    "reprieve.stack.private": "local",
    "reprieve_policies.activity.waits": "WaitingOn",
    "reprieve_policies.limits.budget": "Budget Remaining",
    "reprieve_scheduler.dispatch.toolspec": "ToolInfo",
    "reprieve_scheduler.errors": (
        "NewerFormat NotFound ReprieveError RunClosed SettingsError Unreachable UsageError"
    ),
    "reprieve_scheduler.results.facts": "Expiry InFlight Limits",
    "reprieve_scheduler.results.landing": "Landing",
    "reprieve_scheduler.results.outcome": "Expired Outcome Output",
    "reprieve_workers.tools.authoring.context": "Context DependencyError ToolError",
    "reprieve_workers.tools.authoring.function_tool": "tool",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'reprieve' has no attribute {name!r}")
    return getattr(import_module(next(home for home, names in _HOMES.items() if name in names.split())), name)


def __dir__() -> list[str]:
    return __all__

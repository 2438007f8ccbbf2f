"""Runs AI agents' tool calls on Celery and Redis, promoting slow calls instead of killing them.

Start with `local` or `Client`, which give a `Run`, whose calls give an `Outcome`. `tool` makes your own
tools, and `reprieve.adapters` fits a run to an agent framework.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reprieve.client.async_client import AsyncClient as AsyncClient
    from reprieve.client.async_run import AsyncRun as AsyncRun
    from reprieve.client.async_run import AsyncStep as AsyncStep
    from reprieve.client.blocking import Client as Client
    from reprieve.client.blocking import Run as Run
    from reprieve.client.blocking import Step as Step
    from reprieve.stack.private import local as local
    from reprieve_policies.activity.waits import WaitingOn as WaitingOn
    from reprieve_policies.limits.budget import Budget as Budget
    from reprieve_policies.limits.budget import Remaining as Remaining
    from reprieve_policies.limits.resources import Usage as Usage
    from reprieve_scheduler.dispatch.toolspec import ToolInfo as ToolInfo
    from reprieve_scheduler.errors import NewerFormat as NewerFormat
    from reprieve_scheduler.errors import NotFound as NotFound
    from reprieve_scheduler.errors import ReprieveError as ReprieveError
    from reprieve_scheduler.errors import RunClosed as RunClosed
    from reprieve_scheduler.errors import SettingsError as SettingsError
    from reprieve_scheduler.errors import StoreError as StoreError
    from reprieve_scheduler.errors import TooLarge as TooLarge
    from reprieve_scheduler.errors import TreeError as TreeError
    from reprieve_scheduler.errors import Unreachable as Unreachable
    from reprieve_scheduler.errors import UsageError as UsageError
    from reprieve_scheduler.results.executed import CallFailed as CallFailed
    from reprieve_scheduler.results.executed import Executed as Executed
    from reprieve_scheduler.results.facts import Expiry as Expiry
    from reprieve_scheduler.results.facts import InFlight as InFlight
    from reprieve_scheduler.results.facts import Limits as Limits
    from reprieve_scheduler.results.facts import RunInfo as RunInfo
    from reprieve_scheduler.results.landing import Landing as Landing
    from reprieve_scheduler.results.outcome import Expired as Expired
    from reprieve_scheduler.results.outcome import Outcome as Outcome
    from reprieve_scheduler.results.outcome import Output as Output
    from reprieve_workers.tools.authoring.context import Context as Context
    from reprieve_workers.tools.authoring.context import DependencyError as DependencyError
    from reprieve_workers.tools.authoring.context import ToolError as ToolError
    from reprieve_workers.tools.authoring.function_tool import tool as tool

# Loaded on demand, so that a program pays only for the names that it uses.
_HOMES = {
    "reprieve.client.async_client": "AsyncClient",
    "reprieve.client.async_run": "AsyncRun AsyncStep",
    "reprieve.client.blocking": "Client Run Step",
    "reprieve.stack.private": "local",
    "reprieve_policies.activity.waits": "WaitingOn",
    "reprieve_policies.limits.budget": "Budget Remaining",
    "reprieve_policies.limits.resources": "Usage",
    "reprieve_scheduler.dispatch.toolspec": "ToolInfo",
    "reprieve_scheduler.errors": (
        "NewerFormat NotFound ReprieveError RunClosed SettingsError StoreError TooLarge TreeError "
        "Unreachable UsageError"
    ),
    "reprieve_scheduler.results.executed": "CallFailed Executed",
    "reprieve_scheduler.results.facts": "Expiry InFlight Limits RunInfo",
    "reprieve_scheduler.results.landing": "Landing",
    "reprieve_scheduler.results.outcome": "Expired Outcome Output",
    "reprieve_workers.tools.authoring.context": "Context DependencyError ToolError",
    "reprieve_workers.tools.authoring.function_tool": "tool",
}
__all__ = sorted(" ".join(_HOMES.values()).split())


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'reprieve' has no attribute {name!r}")
    home = next(home for home, names in _HOMES.items() if name in names.split())
    return import_module("reprieve.client.field_help").with_field_help(getattr(import_module(home), name))


def __dir__() -> list[str]:
    return __all__

"""Every executor that a worker has."""

from reprieve_scheduler.settings.model import Settings
from reprieve_workers.executors.environment import tool_environment
from reprieve_workers.executors.lsp.executor import LspExecutor
from reprieve_workers.executors.mcp.definitions import servers_in
from reprieve_workers.executors.mcp.executor import McpExecutor
from reprieve_workers.executors.python.executor import RunnerPool
from reprieve_workers.executors.shell.executor import ShellExecutor
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Executor


def all_executors(settings: Settings, guardian: Guardian) -> list[Executor]:
    environment = tool_environment(settings)
    return [
        ShellExecutor(guardian, environment),
        LspExecutor(settings.lsp, guardian, environment),
        RunnerPool(guardian, environment, settings),
        *(McpExecutor(*named, guardian, environment, settings) for named in servers_in(settings).items()),
    ]

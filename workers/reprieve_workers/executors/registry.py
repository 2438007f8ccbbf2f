"""Every executor that a worker has."""

from reprieve_scheduler.settings.model import Settings
from reprieve_scheduler.settings.secrets import Secrets
from reprieve_workers.executors.environment import tool_environment
from reprieve_workers.executors.lsp.executor import LspExecutor
from reprieve_workers.executors.mcp.definitions import servers_in
from reprieve_workers.executors.mcp.executor import McpExecutor
from reprieve_workers.executors.programs.commands import CommandExecutor
from reprieve_workers.executors.programs.transfers import TransferExecutor
from reprieve_workers.executors.python.executor import PythonExecutor
from reprieve_workers.executors.sandbox.sandbox import Sandbox
from reprieve_workers.executors.shell.executor import ShellExecutor
from reprieve_workers.executors.workspaces.executor import WorkspaceExecutor
from reprieve_workers.processes.guardian import Guardian
from reprieve_workers.runtime.execution import Executor


def all_executors(settings: Settings, guardian: Guardian) -> list[Executor]:
    secrets = Secrets(settings.rules())
    environment = secrets.taken_out_of(tool_environment(settings))
    sandbox = Sandbox(settings, environment, guardian) if settings.sandbox.enabled else None

    def of_server(prefix: str, *others: str) -> dict[str, str]:
        """A server starts before its calls, and is one process for all its tools."""
        named = [pattern for pattern in settings.tools if pattern.startswith(prefix)]
        return environment | secrets.of(f"{prefix}*", *named, *others)

    return [
        *([sandbox] if sandbox else []),
        ShellExecutor(guardian, environment, sandbox),
        CommandExecutor(guardian, environment, settings, sandbox),
        TransferExecutor(guardian, environment, settings, sandbox),
        WorkspaceExecutor(guardian, environment, settings, sandbox),
        LspExecutor(settings.lsp, guardian, of_server("lsp_"), sandbox),
        PythonExecutor(guardian, environment, settings, sandbox),
        *(
            McpExecutor(
                name,
                server,
                guardian,
                of_server(f"mcp__{name}__", *server.rename.values()),
                settings,
                sandbox,
            )
            for name, server in servers_in(settings).items()
        ),
    ]

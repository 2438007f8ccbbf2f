"""Built-in tools that run in runner processes."""

IN_WORKSPACE = (
    "reprieve_workers.tools.reading",
    "reprieve_workers.tools.editing",
    "reprieve_workers.tools.notebooks",
    "reprieve_workers.tools.searching",
    "reprieve_workers.tools.git",
)
"""Those that work on files, and so are sandboxed."""
MODULES = (*IN_WORKSPACE, "reprieve_workers.tools.web")

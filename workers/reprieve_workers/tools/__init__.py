"""Built-in tools that run in runner processes."""

IN_WORKSPACE = (
    "reprieve_workers.tools.files.reading",
    "reprieve_workers.tools.files.editing",
    "reprieve_workers.tools.files.notebooks",
    "reprieve_workers.tools.search.searching",
    "reprieve_workers.tools.git.commands",
)
"""Those that work on files, and so are sandboxed."""
MODULES = (*IN_WORKSPACE, "reprieve_workers.tools.web.fetch")

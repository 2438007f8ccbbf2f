"""Built-in tools that run in runner processes."""

MODULES: tuple[str, ...] = (
    "reprieve_workers.tools.reading",
    "reprieve_workers.tools.editing",
    "reprieve_workers.tools.notebooks",
    "reprieve_workers.tools.searching",
    "reprieve_workers.tools.git",
    "reprieve_workers.tools.web",
)

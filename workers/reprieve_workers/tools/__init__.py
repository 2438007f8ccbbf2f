"""Built-in tools that run in runner processes."""

MODULES: tuple[str, ...] = ()

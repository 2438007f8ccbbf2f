"""A user's tools, written against the release."""

from reprieve import Context, DependencyError, tool


@tool(soft="20s", idempotent=True, key="word")
def measure(context: Context, word: str) -> dict[str, int]:
    """Count a word's letters."""
    context.progress(f"measuring {word}")
    return {"letters": len(word)}


@tool
def unreachable() -> None:
    """Always fails, so that its breaker opens."""
    raise DependencyError("the service is down")

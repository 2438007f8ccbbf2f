"""The only tool that generated requests can reach."""

from reprieve import tool


@tool
def length(text: str = "") -> int:
    """Count characters."""
    return len(text)

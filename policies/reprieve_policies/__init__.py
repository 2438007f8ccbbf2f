"""Categories, limits and budgets: pure decisions, with no I/O and no clock."""

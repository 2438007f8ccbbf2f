"""What limits a call gets: categories, baselines, latency keys, budgets and rules."""

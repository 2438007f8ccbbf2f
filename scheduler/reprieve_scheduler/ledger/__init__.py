"""What Redis holds of runs, calls and workers, and the scripts that change it."""

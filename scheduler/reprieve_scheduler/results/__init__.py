"""What became of a call or a run, and the text that a model reads."""

-- Reads a run, and what it has left.
return state_of(require_run(input.run, input.scope))

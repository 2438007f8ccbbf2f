-- Reads a run, and what it has left.
-- @include runs
return state_of(require_run(input.run, input.scope))

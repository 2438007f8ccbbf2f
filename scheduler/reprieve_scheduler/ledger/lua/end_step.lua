-- Ends a step, unless a later one has begun.
-- Reads and writes the run. The step, and any expiry, go to `history` and `events`.
local run = require_run(input.run)
if run.step and run.step.index == input.index then end_step(run) end

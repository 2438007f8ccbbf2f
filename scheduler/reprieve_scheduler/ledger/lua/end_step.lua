-- Ends a step, unless a later one has begun.
local run = require_run(input.run)
if run.step and run.step.index == input.index then end_step(run) end

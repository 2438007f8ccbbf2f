-- Ends a step, unless a later one has begun.
-- @include endings
-- @include runs
local run = require_run(input.run)
if run.step and run.step.index == input.index then end_step(run) end

-- Closes a run and its children.
-- @include endings
-- @include runs
local run = load_run(input.run)
return run and close(run, 'by its owner', input.force) or 0

-- Closes a run and its children, or takes the next steps in that.
-- Reads and writes those runs, `runs` and `walks`, and stops their calls (see transitions.lua).
local run = load_run(input.run)
if not run then return 0 end
return end_family(run, 'close', 'by its owner', input.force, input.by)

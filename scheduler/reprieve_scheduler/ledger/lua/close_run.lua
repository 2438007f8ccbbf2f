-- Closes a run and its children, or takes the next steps in that.
-- Reads and writes those runs, `runs` and `walks`, and stops their calls (see transitions.lua).
local run = load_run(input.run)
if not run then return 0 end
local by = input.by or 'agent'
-- The command line owns the runs that it starts.
local by_operator = string.find(by, '^flower:') or string.find(by, '^cli:') and run.agent ~= 'cli'
return end_family(run, 'close', by_operator and 'by an operator' or 'by its owner', input.force, input.by)

-- Closes a run and its children, or takes the next steps in that.
local run = load_run(input.run)
if not run then return 0 end
return end_family(run, 'close', 'by its owner', input.force, input.by)

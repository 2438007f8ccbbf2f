-- Closes a run and its children. In: run, force. Out: how many calls are still stopping.
local run = load_run(input.run)
return run and close(run, 'by its owner', input.force) or 0

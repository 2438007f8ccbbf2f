-- Stops all work of a run and its children, and refuses more. Or takes the next steps in that.
-- Reads and writes those runs and `walks`, and stops their calls (see transitions.lua).
local root = require_run(input.run)
local have = remaining(root)
local fired = have.seconds == 0 and 'run_wall_clock' or (have.tokens == 0 or root.spend_refused) and 'run_token_cap'
if fired then note_run_expiry(root, fired) end
return end_family(root, 'land', nil, input.force)

-- Adds ARGV[2] to a running call's output. A flood is sent this way in pieces, ahead of the report that ends with it.
-- Reads the call and its run. Writes the call and its `output`.
local call, run = owned_call(input.token)
if not call then return end
append_output(run, call, input.piece, ARGV[2])
save_call(call)

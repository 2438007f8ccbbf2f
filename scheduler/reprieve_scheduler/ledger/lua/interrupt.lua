-- Ctrl-C. Only a running command can hear it, so any other call is cancelled instead.
-- Reads the run. Writes the call and tells its worker, or stops it (see transitions.lua).
local run = require_run(input.run)
local call = require_call(run, input.id)
if call.finished or done_before(input.nonce) then return end
mark_done(input.nonce, 0)
if call.status == 'running' and call.tool == 'shell' then
  call.interrupts = (call.interrupts or 0) + 1
  save_call(call)
  instruct_worker(call)
else
  local why = call.status == 'queued' and 'before it started' or 'and only a shell command can go on after that'
  stop(run, call, {status = 'cancelled', error = 'it was interrupted ' .. why, by = input.by})
end

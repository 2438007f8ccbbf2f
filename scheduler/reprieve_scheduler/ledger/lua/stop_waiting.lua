-- A caller stops waiting for a call. `why` is 'soft_limit', 'printed' (the text that it waited for) or 'gone'.
-- Unless `force` is set, a running call is left to its worker, which knows its latest output and directory.
-- Reads the run. Writes the call, and promotes or ends it (see transitions.lua).
local run = require_run(input.run)
local call = require_call(run, input.id)
if input.why == 'gone' and call.finished then complete_unreceived(call.id) end
if input.why == 'printed' and not (call.printed or call.finished) then
  call.printed = true
  save_call(call)
end
if input.why ~= 'soft_limit' then
  if call.finished or call.promoted_by or call.stop then return view(call) end
  if not call.promotion_asked then
    call.promotion_asked = true
    save_call(call)
    if call.status == 'running' then instruct_worker(call) end
  end
end
if input.force or call.status == 'queued' then reach_soft_limit(run, call, input.force) end
return view(call)

-- A call is to go on as a job: its caller has seen the output that it was waiting for, or has `gone`.
-- As at the soft limit, its worker promotes it, unless `force` is set.
-- @include calls
-- @include receipts
-- @include runs
-- @include transitions
-- @include workers
local run = require_run(input.run)
local call = require_call(run, input.id)
if call.finished and input.gone then complete_unreceived(call.id) end
if call.finished or call.promoted_by or call.stop then return end
if not call.promotion_asked then
  call.promotion_asked = true
  save_call(call)
  if call.status == 'running' then instruct_worker(call) end
end
if input.force or call.status == 'queued' then reach_soft_limit(run, call) end

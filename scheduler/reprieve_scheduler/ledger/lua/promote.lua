-- A caller has seen the output it was waiting for, and wants its call to go on as a job. As at the soft limit,
-- the worker promotes it, unless `force` is set.
-- @include calls
-- @include runs
-- @include transitions
-- @include workers
local run = require_run(input.run)
local call = require_call(run, input.id)
if call.status ~= 'running' or call.promoted_by or call.stop then return end
if not call.promotion_asked then
  call.promotion_asked = true
  save_call(call)
  instruct_worker(call)
end
if input.force then reach_soft_limit(run, call) end

-- A worker hands back a call that it has claimed and cannot run. It is refused unless another worker might take it.
-- @include calls
-- @include celery
-- @include lanes
-- @include routing
-- @include runs
-- @include transitions
local call, run = owned_call(input.token)
if not call then return end
call.unfit = call.unfit or {}
for _, offer in ipairs(input.unfit) do call.unfit[offer] = true end
if call.affinity and (run.new_pins or {})[call.affinity] == call.id then
  run.pins[call.affinity], run.new_pins[call.affinity] = nil, nil
  save_run(run)
end

local queue = not (call.affinity and run.pins[call.affinity] == call.worker) and diversion(call, true)
if call.stop or not queue then
  finish(run, call, call.stop or {status = 'refused', error = input.why})
  return
end
redis.call('HDEL', key.held(call.worker), call.token)
task_event(call, 'retried', {exception = 'its worker cannot run it'})
call.worker, call.token, call.started, call.hard_at = nil, nil, nil, call.retries and call.hard_at
set_queue(call, queue)
enqueue(run, call)
save_call(call)

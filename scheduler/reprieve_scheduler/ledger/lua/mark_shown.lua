-- Notes that a model has read a call's output from `start` to `stop`. Returns how far it had read before.
-- Reads the call and its run. Writes the call's `shown`.
local repeated = done_before(input.nonce)
if repeated then return repeated end
local run = require_run(input.run)
local call = require_call(run, input.id)
local before = tonumber(redis.call('HGET', key.store(run.id), field.shown(call.id))) or 0
-- A line that is still being redrawn has not been streamed, and will have to be shown again.
local stop = call.finished and input.stop or math.min(input.stop, call.chars or 0)
if input.start <= before then
  redis.call('HSET', key.store(run.id), field.shown(call.id), string.format('%d', math.max(before, stop)))
end
local answer = string.format('%d', before)
mark_done(input.nonce, answer)
return answer

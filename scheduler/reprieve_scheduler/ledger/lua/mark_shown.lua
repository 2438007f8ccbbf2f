-- Notes that a model has read a call's output from `start` to `stop`. Answers how far it had read before.
-- Reads the call and its run. Writes the call's `shown` and `read_to`.
local repeated = done_before(input.nonce)
if repeated then return repeated end
local run = require_run(input.run)
local call = require_call(run, input.id)
local stored = redis.call('HMGET', key.store(run.id), field.shown(call.id), field.read_to(call.id))
local unbroken = tonumber(stored[1]) or 0
local furthest = tonumber(stored[2]) or unbroken
-- A line that is still being redrawn has not been streamed, and will have to be shown again.
local stop = call.finished and input.stop or math.min(input.stop, call.chars or 0)
redis.call('HSET', key.store(run.id),
  field.shown(call.id), string.format('%d', input.start <= unbroken and math.max(unbroken, stop) or unbroken),
  field.read_to(call.id), string.format('%d', math.max(furthest, stop)))
local answer = string.format('[%d,%d]', unbroken, furthest)
mark_done(input.nonce, answer)
return answer

-- Queues ARGV[2] as input for an interactive command, if there is room.
-- Reads the run. Writes the call and its input, and tells its worker.
local run = require_run(input.run)
local call = require_call(run, input.id)
local repeated = done_before(input.nonce)
if repeated then return repeated end
if call.finished then fail('misuse', 'call ' .. call.id .. ' has ended (' .. call.status .. '), so it takes no input') end
if not call.interactive then
  fail('misuse', 'call ' .. call.id .. ' takes no input: start it with tty=true or interactive=true')
end
local unread = (call.unread_bytes or 0) + room_taken_by(#ARGV[2])
if unread > input.room then
  if call.status == 'running' then instruct_worker(call) end -- It may have had some that it has not said so of.
  return
end
mark_done(input.nonce, call.chars or 0)
call.inputs, call.unread_bytes = (call.inputs or 0) + 1, unread
redis.call('HSET', key.store(run.id), field.input(call.id, call.inputs), ARGV[2])
save_call(call)
if call.status == 'running' then instruct_worker(call) end
return call.chars or 0

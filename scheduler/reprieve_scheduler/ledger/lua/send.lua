-- Queues input for an interactive command. In: run, id, nonce, and ARGV[2] the input.
local run = require_run(input.run)
local call = require_call(run, input.id)
if redis.call('EXISTS', key.once(input.nonce)) == 1 then return end
if call.finished then fail('misuse', 'call ' .. call.id .. ' has ended (' .. call.status .. '), so it takes no input') end
if not call.interactive then fail('misuse', 'call ' .. call.id .. ' takes no input: start the command with interactive=true') end
first_time()
call.inputs = (call.inputs or 0) + 1
redis.call('HSET', key.store(run.id), field.input(call.id, call.inputs), ARGV[2])
save_call(call)
if call.status == 'running' then send_order(call) end

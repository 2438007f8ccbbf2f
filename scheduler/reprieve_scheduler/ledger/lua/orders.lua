-- What a worker has been asked to do with a call. In: token, inputs_seen.
-- Out: {count, stop, hurry, inputs}, or null if the token no longer owns the call.
local call = owned_call(input.token)
if not call then return end
local inputs = {}
for n = input.inputs_seen + 1, call.inputs or 0 do
  inputs[#inputs + 1] = redis.call('HGET', key.store(call.run), field.input(call.id, n))
end
return encode({
  count = tonumber(redis.call('HGET', key.held(call.worker), call.token)), inputs = inputs,
  stop = call.stop ~= nil, hurry = call.stop and call.stop.hurry,
})

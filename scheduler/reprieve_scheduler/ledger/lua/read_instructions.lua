-- What a worker has been asked to do with a call, if the token still owns it.
-- @include calls
local call = owned_call(input.token)
if not call then return end
local inputs = {}
for n = input.inputs_seen + 1, call.inputs or 0 do
  inputs[#inputs + 1] = decode(redis.call('HGET', key.store(call.run), field.input(call.id, n)))
end
return encode({
  count = tonumber(redis.call('HGET', key.held(call.worker), call.token)), inputs = inputs,
  stop = call.stop, promote = call.promotion_asked,
})

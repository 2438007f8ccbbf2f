-- What a worker has been asked to do with a call, if the token still owns it, with a page of its inputs if it
-- has room for them. Reads the call and the worker's `held`. Deletes the inputs that the worker has had.
local call = owned_call(input.token)
if not call then return end
if input.inputs_seen > (call.inputs_read or 0) then
  forget_inputs(call, input.inputs_seen)
  save_call(call)
end
local inputs, unread = {}, (call.inputs or 0) - input.inputs_seen
while input.has_room and #inputs < unread and not over_budget() do
  local json = redis.call('HGET', key.store(call.run), field.input(call.id, input.inputs_seen + #inputs + 1))
  add_cost(5, #json)
  inputs[#inputs + 1] = json
end
return '{"inputs":[' .. table.concat(inputs, ',') .. '],' .. string.sub(encode({
  count = tonumber(redis.call('HGET', key.held(call.worker), call.token)), more = #inputs < unread,
  stop = call.stop, promote = call.promotion_asked, interrupts = call.interrupts,
}), 2)

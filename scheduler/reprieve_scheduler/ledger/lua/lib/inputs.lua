-- Input waits in the run's store until the call's worker has had it.

-- Small ones count for more, so that their number is bounded too.
local function room_taken_by(bytes) return math.max(bytes, 4096) end

local function forget_inputs(call, seen)
  for n = (call.inputs_read or 0) + 1, math.min(seen, call.inputs or 0) do
    local store, name = key.store(call.run), field.input(call.id, n)
    call.unread_bytes = math.max(0, (call.unread_bytes or 0) - room_taken_by(redis.call('HSTRLEN', store, name)))
    call.inputs_read = n
    redis.call('HDEL', store, name)
  end
end

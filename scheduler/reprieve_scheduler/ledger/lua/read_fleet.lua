-- Reads the workers, each category's queue, and the counters.
-- @include calls
local workers, queues = {}, {}
for _, category in ipairs(input.categories) do queues[category] = {depth = 0} end
for _, json in ipairs(redis.call('HVALS', key.workers)) do workers[#workers + 1] = decode(json) end
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  for _, lane in ipairs({FRONT, BACK}) do
    local id = redis.call('ZRANGE', key.waiting(queue, lane), 0, 0)[1]
    local call = id and load_call(id)
    local entry = call and queues[call.category]
    if entry then
      entry.depth = entry.depth + redis.call('ZCARD', key.waiting(queue, lane))
      entry.oldest = least(entry.oldest, call.submitted)
    end
  end
end
return encode({
  now = now, workers = workers, queues = queues, counters = read_hash(key.counters),
  runs = redis.call('ZCARD', key.runs),
})

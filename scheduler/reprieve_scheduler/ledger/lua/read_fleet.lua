-- Reads the workers, each category's queue, and the counters.
-- @include calls
-- @include lanes
-- @include workers
local queues = {}
for _, category in ipairs(input.categories) do
  local entry, queue = {depth = category_depth(category)}, key.queue(category)
  for _, waiting in ipairs({key.waiting(queue, FRONT), key.waiting(queue, BACK), key.aside(category)}) do
    local id = redis.call('ZRANGE', waiting, 0, 0)[1]
    local call = id and load_call(id)
    entry.oldest = least(entry.oldest, call and (call.admitted or call.submitted))
  end
  entry.held_back = redis.call('ZCARD', key.held_back(category))
  queues[category] = entry
end
return encode({
  now = now, workers = all_workers(), queues = queues, counters = read_hash(key.counters),
  runs = redis.call('ZCARD', key.runs),
})

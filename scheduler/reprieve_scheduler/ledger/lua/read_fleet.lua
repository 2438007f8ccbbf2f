-- Reads the workers, each category's queue, and the counters.
local queues = {}
for _, category in ipairs(input.categories) do
  local first = redis.call('ZRANGE', key.queued(category), 0, 0, 'WITHSCORES')
  local entry, call = {depth = redis.call('ZCARD', key.queued(category))}, first[1] and load_call(first[1])
  if call then entry.oldest, entry.because = first[2] / TICKS, select(2, prospects_of(call)) end
  entry.held_back = redis.call('ZCARD', key.held_back(category))
  first = redis.call('ZRANGE', key.held_back(category), 0, 0)
  call = first[1] and load_call(first[1])
  if call then entry.held_since, entry.held_because = call.submitted, select(2, prospects_at_gates(call)) end
  queues[category] = entry
end
return encode({
  now = now, workers = all_workers(), queues = queues, counters = read_hash(key.counters),
  runs = redis.call('ZCARD', key.runs),
})

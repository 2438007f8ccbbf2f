-- What every script runs. The script's own text has become the function `main`, which answers one request.
-- More requests may follow the first in ARGV, each `input.width` long: see batches.py.
if stored_format > FORMAT then
  fail('newer_format', 'this Redis holds data of format ' .. stored_format .. ', and this release reads up to ' ..
    FORMAT .. ': upgrade Reprieve here')
elseif stored_format < FORMAT and not input.migrating then
  fail('older_format', 'this Redis holds data of format ' .. stored_format .. ', from an older release: stop that ' ..
    "release's workers and start one of this release, which brings the data up to date")
end

local width = input.width or #ARGV
local answers, spent = {tostring(main(input, ARGV) or 'null')}, 0
for first = width + 1, #ARGV, width do
  -- A request that is left unanswered is sent again alone, and so gets its own share, or its own error.
  spent = spent + renew_budget()
  if spent >= BUDGET then break end
  local succeeded, answer = pcall(main, decode(ARGV[first]), {unpack(ARGV, first, first + width - 1)})
  if not succeeded then break end
  answers[#answers + 1] = tostring(answer or 'null')
end

for _, chore in ipairs(chores) do chore() end
for name, amount in pairs(counts) do write_shared('HINCRBY', key.counters, name, string.format('%d', amount)) end
-- Reading a lifetime costs a third of what setting it does, and is not replicated.
for name in pairs(written_shared) do
  if redis.call('TTL', name) < RENEWED_BELOW then redis.call('EXPIRE', name, SHARED_LIFETIME) end
end
for name, run in pairs(written_for) do
  if redis.call('TTL', name) < math.max(0, run.expires - now - 60) then redis.call('EXPIREAT', name, run.expires) end
end
if task_events[1] then publish_events(encode(encode(task_events)), task_events[1].uuid) end
-- Events go back with the answers, so that exactly one process logs each.
return {answers, unpack(logged_events, 1, math.min(#logged_events, 5000))}

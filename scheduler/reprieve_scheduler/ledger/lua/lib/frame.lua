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
for name in pairs(written_shared) do redis.call('EXPIRE', name, SHARED_LIFETIME) end
for name, run in pairs(written_for) do redis.call('EXPIREAT', name, run.expires) end
if #task_events > 0 then
  redis.call('PUBLISH', '/' .. input.db .. '.celeryev/task.multi', '{"body":' .. encode(encode(task_events)) ..
    ',"content-encoding":"utf-8","content-type":"application/json","headers":{},"properties":{"delivery_tag":"' ..
    task_events[1].uuid .. '","delivery_info":{"exchange":"celeryev","routing_key":"task.multi"}}}')
end
-- Events go back with the answers, so that exactly one process logs each.
return {answers, unpack(logged_events, 1, math.min(#logged_events, 5000))}

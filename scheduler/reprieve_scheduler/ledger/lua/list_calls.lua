-- Lists a run's jobs, its completions, or its latest calls together with its jobs.
local run = require_run(input.run)
local ids
if input.which == 'completions' then
  ids = redis.call('ZRANGE', key.completions(run.id), 0, input.most - 1)
else
  ids = redis.call('LRANGE', input.which == 'jobs' and key.jobs(run.id) or key.recent(run.id), -input.most, -1)
  local listed, more = {}, {}
  for _, id in ipairs(ids) do listed[id] = true end
  if input.which == 'recent' then
    more = redis.call('LRANGE', key.jobs(run.id), -input.most, -1)
  elseif #ids == input.most then
    -- A job that is still running is listed however old it is. The client drops those that are not jobs.
    more = redis.call('SMEMBERS', key.unfinished(run.id))
  end
  for _, id in ipairs(more) do
    if not listed[id] then ids[#ids + 1] = id end
  end
end
add_cost(#ids)
return '{"closed":' .. tostring(run.closed ~= nil) .. ',' .. page_of_views(ids) .. '}'

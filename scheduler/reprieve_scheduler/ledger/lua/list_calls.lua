-- Lists a run's jobs, its completions, or its latest calls together with its jobs.
-- @include calls
-- @include runs
-- @include views
local run = require_run(input.run)
local ids
if input.which == 'completions' then
  ids = redis.call('ZRANGE', key.completions(run.id), 0, input.most - 1)
else
  ids = redis.call('LRANGE', (input.which == 'jobs' and key.jobs or key.recent)(run.id), -input.most, -1)
  local listed, more = {}, redis.call('SMEMBERS', key.unfinished(run.id))
  for _, id in ipairs(ids) do listed[id] = true end
  if input.which == 'recent' then more = redis.call('LRANGE', key.jobs(run.id), -input.most, -1) end
  -- A job that is still running is listed however old it is.
  for _, id in ipairs(more) do
    if not listed[id] and load_call(id).promoted_by then ids[#ids + 1] = id end
  end
end
return '{"closed":' .. tostring(run.closed ~= nil) .. ',"calls":' .. views(ids) .. '}'

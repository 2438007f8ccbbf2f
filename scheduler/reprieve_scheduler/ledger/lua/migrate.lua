-- Brings an earlier release's data up to FORMAT, all at once. Answers the workers of that release that it must wait for.
-- From format 1: calls move to the queues of their needs, and the catalog goes, since workers publish it anew.
if not input.migrating or stored_format == FORMAT then return '[]' end

-- A worker that is only cut off would come back to calls that it can no longer report on.
local alive = {}
for _, worker in ipairs(all_workers()) do
  if now < worker.lease_until + (worker.lost_after or worker.lease) then alive[#alive + 1] = worker.name end
end
if #alive > 0 then return encode(alive) end
for _, worker in ipairs(all_workers()) do
  write_shared('HSET', key.retiring, worker.name, 'stopped answering')
  forget_worker(worker.name)
end

local PREFIX = 'reprieve:v1:'
for _, queue in ipairs(redis.call('SMEMBERS', PREFIX .. 'queues')) do
  for _, lane in ipairs({FRONT, BACK}) do redis.call('UNLINK', lane_list(queue, lane), key.waiting(queue) .. ':' .. lane) end
end
for _, category in ipairs(redis.call('SMEMBERS', PREFIX .. 'aside-categories')) do
  redis.call('UNLINK', PREFIX .. 'aside:' .. category)
end
redis.call('UNLINK', PREFIX .. 'queues', PREFIX .. 'aside-categories', key.catalog)

local queued = {}
for _, id in ipairs(redis.call('ZRANGE', key.due, 0, -1)) do
  local call = load_run(run_of(id)) and load_call(id)
  if call and call.status == 'queued' then
    redis.call('HDEL', key.store(call.run), 'front:' .. call.queue)
    redis.call('UNLINK', key.backlog(call.run, call.queue))
    queued[#queued + 1] = call
  end
end
table.sort(queued, function(a, b) return a.submitted < b.submitted or a.submitted == b.submitted and a.order < b.order end)
for _, call in ipairs(queued) do
  for _, outdated in ipairs({'unfit', 'diverted', 'lane', 'stamp', 'missing'}) do call[outdated] = nil end
  if call.promoted_by then count_as(load_run(call.run), call, 'job') end
  if call.held_by then schedule_look(call) else route(load_run(call.run), call) end
  save_call(call)
end
mark_done('migration', now)
redis.call('SET', key.format, FORMAT, 'EX', SHARED_LIFETIME)
return '[]'

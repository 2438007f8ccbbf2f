-- Renews a worker's lease, which covers all its calls, and keeps its directions current.
-- Reads its calls' runs. Writes `workers`, its own queue, the catalog and when each call was last active.
local worker = input.worker
local before = load_worker(worker.name) or {}
worker.lease_until = now + worker.lease
save_worker(worker)
if before.offer ~= worker.offer or before.draining ~= worker.draining then review_offers() end
for _, name in ipairs({key.format, key.catalog, key.masks}) do redis.call('EXPIRE', name, SHARED_LIFETIME) end
direct(worker, input.directions)

for id, quiet in pairs(input.activity) do
  if redis.call('SISMEMBER', key.unfinished(run_of(id)), id) == 1 then
    redis.call('HSET', key.store(run_of(id)), field.active(id), now - quiet)
  end
end

local ended = {}
for _, id in ipairs(input.runs) do
  local run = load_run(id)
  if not run or run.closed or run.landed or (run.deadline and now >= run.deadline) then ended[#ended + 1] = id end
end
-- A run's keys can expire while everything sleeps. Its calls then have no record, and the worker must end them.
local held, exists = read_hash(key.held(worker.name)), {}
for token in pairs(held) do
  local id = run_of(string.match(token, '^[^/]*'))
  exists[id] = exists[id] or redis.call('EXISTS', key.run(id))
  if exists[id] == 0 then
    held[token] = nil
    redis.call('HDEL', key.held(worker.name), token)
  end
end
return encode({
  held = held, ended_runs = ended,
  has_catalog = redis.call('HEXISTS', key.catalog, field.offer(worker.offer or '')) == 1,
})

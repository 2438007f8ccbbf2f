-- A worker says what it offers. ARGV[2] is the offer, as a hash in JSON with the merged catalog's fields.
-- @include offers
-- @include workers
redis.call('SET', key.format, FORMAT, 'EX', SHARED_LIFETIME)
local worker = load_worker(input.worker)
local replaces = worker and worker.offer
if replaces then
  worker.offer = input.id
  save_worker(worker)
end
local gates = input.gates and {}
for _, gate in ipairs(input.gates or {}) do gates[gate.name] = gate end
review_offers({id = input.id, json = ARGV[2], categories = input.categories, gates = gates, replaces = replaces})
-- Readers of the merged catalog must find one from the start.
if redis.call('HEXISTS', key.catalog, 'rules') == 0 then
  for name, value in pairs(decode(ARGV[2])) do redis.call('HSET', key.catalog, name, value) end
end

-- A worker says what it offers. ARGV[2] is the offer, as offers.py stores it.
-- Writes the catalog, the worker's record and the format.
redis.call('SET', key.format, FORMAT, 'EX', SHARED_LIFETIME)
local worker = load_worker(input.worker)
local replaces = worker and worker.offer
if replaces then
  worker.offer = input.id
  save_worker(worker)
end
local gates = {}
for _, gate in ipairs(input.gates) do gates[gate.name] = gate end
review_offers({
  id = input.id, json = ARGV[2], categories = input.categories, gates = gates, webhooks = input.webhooks, replaces = replaces,
})

-- Returns to their channel the completions that a request took and could not deliver. No model has seen them.
-- Reads and empties the request's `taken`, so that the request takes nothing if it is still on its way.
-- Writes `completions`.
local run = load_run(input.run)
if not run then return end
local taken = parse(redis.call('HGET', key.store(run.id), field.taken(input.nonce)))
redis.call('HSET', key.store(run.id), field.taken(input.nonce), '{"ids":[],"more":0}')
if not taken then return end
for _, id in ipairs(taken.ids) do
  write(run, 'ZADD', key.completions(run.id), load_call(id).finished, id)
  redis.call('HDEL', key.store(run.id), field.shown(id))
end
redis.call('PUBLISH', key.run_channel(run.id), '{}')

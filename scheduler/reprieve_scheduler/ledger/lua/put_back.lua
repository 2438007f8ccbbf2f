-- Returns to their channel the completions that a request took and could not deliver. No model has seen them.
-- Reads and deletes the request's `taken`. Writes `completions`.
local run = load_run(input.run)
local taken = run and parse(redis.call('HGET', key.store(run.id), field.taken(input.nonce)))
if not taken then return end
for _, id in ipairs(taken.ids) do
  write(run, 'ZADD', key.completions(run.id), load_call(id).finished, id)
  redis.call('HDEL', key.store(run.id), field.shown(id))
end
redis.call('HDEL', key.store(run.id), field.taken(input.nonce))
redis.call('PUBLISH', key.run_channel(run.id), '{}')

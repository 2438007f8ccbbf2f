-- Acknowledges a run's oldest completions and returns them, so that no two readers get the same one.
-- A promoted call whose call_id starts with `leave` is left for another reader, unless a model has been
-- told of it and so expects its result.
-- Reads those calls. Writes `completions`, the request's `taken`, their fates and the run's shell.
local MOST_LOOKED_AT = 1000
local run = require_run(input.run)

local function is_left(id)
  local call = input.leave and load_call(id)
  return call and call.promoted_by ~= 'request' and
    string.sub(call.call_id, 1, #input.leave) == input.leave and
    redis.call('HEXISTS', key.store(run.id), field.shown(call.id)) == 0
end

local taken = parse(redis.call('HGET', key.store(run.id), field.taken(input.nonce)))
if not taken then
  taken = {ids = {}, more = math.max(0, redis.call('ZCARD', key.completions(run.id)) - MOST_LOOKED_AT)}
  for _, id in ipairs(redis.call('ZRANGE', key.completions(run.id), 0, MOST_LOOKED_AT - 1)) do
    if not is_left(id) then
      if #taken.ids == 0 or (#taken.ids < input.most and not over_budget()) then
        acknowledge(run, load_call(id))
        table.insert(taken.ids, id)
      else
        taken.more = taken.more + 1
      end
    end
  end
  if #taken.ids > 0 then redis.call('HSET', key.store(run.id), field.taken(input.nonce), encode(taken)) end
end
renew_budget()
return '{"more":' .. taken.more .. ',' .. page_of_views(taken.ids) .. '}'

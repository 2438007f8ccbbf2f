-- Acknowledges a run's oldest completions and returns them, so that no two readers get the same one.
-- A promoted call whose call_id starts with `leave` is left for another reader, unless a model has been
-- told of it and so expects its result.
-- @include calls
-- @include journal
-- @include runs
-- @include views
local MOST_LOOKED_AT = 1000
local run = require_run(input.run)

local function is_left(call)
  return input.leave and call.promoted_by ~= 'request' and string.sub(call.call_id, 1, #input.leave) == input.leave and
    redis.call('HEXISTS', key.store(run.id), field.shown(call.id)) == 0
end

local taken = parse(done_before(input.nonce))
if not taken then
  taken = {ids = {}, more = 0}
  for _, id in ipairs(redis.call('ZRANGE', key.completions(run.id), 0, MOST_LOOKED_AT - 1)) do
    local call = load_call(id)
    if call and not is_left(call) then
      if #taken.ids < input.most then
        acknowledge(run, call)
        table.insert(taken.ids, id)
      else
        taken.more = taken.more + 1
      end
    end
  end
  if #taken.ids > 0 then mark_done(input.nonce, encode(taken)) end
end
return '{"more":' .. taken.more .. ',"calls":' .. views(taken.ids) .. '}'

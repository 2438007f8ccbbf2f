-- A caller that knows no call_id cannot ask again. So unless it says that it got a call's result, that becomes a completion.
local RECEIPT_DUE, CALLER_GIVEN_UP = 1.5, 60
-- A client of the HTTP API, which outlives any one server.
local RELAYED = 'relayed'

local function complete_unreceived(id)
  local call, run = load_call(id), load_run(run_of(id))
  if redis.call('ZREM', key.unreceived, id) == 0 or not call or not run or run.closed or run.landed then return end
  list_as_job(run, call, 'request')
  store_completion(run, call)
  announce(call, view(call, save_call(call)))
end

-- A client that still listens may only be busy. But so it seems when its host has vanished, or it met an outage.
local function complete_for_lost_callers(most)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.unreceived, '-inf', ticks(now - RECEIPT_DUE), 'LIMIT', 0, most)) do
    if over_budget() then return end
    local call = load_call(id)
    local is_given_up = not (call and call.caller) or now - call.finished >= CALLER_GIVEN_UP
    if call and call.caller == RELAYED and not is_given_up then
      redis.call('ZADD', key.unreceived, ticks(call.finished + CALLER_GIVEN_UP), id) -- Or it would hold up the rest.
    elseif is_given_up or redis.call('PUBSUB', 'NUMSUB', key.caller_channel(call.caller))[2] == 0 then
      complete_unreceived(id)
    end
  end
end

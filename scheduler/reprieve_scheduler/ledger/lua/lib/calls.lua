-- Loading and saving calls.

-- A call's id ends with its run's.
local function run_of(id) return string.match(id, '^[^-]*%-(%w+)$') or '' end

local function stored_call(id)
  local json = redis.call('HGET', key.store(run_of(id)), id)
  add_cost(25, json and #json)
  return json
end

local function load_call(id) return parse(stored_call(id)) end

local function require_call(run, id)
  return run_of(id) == run.id and load_call(id) or fail('unknown_call', 'run ' .. run.id .. ' has no call ' .. id)
end

-- Further fields of the run's store, and their values, may follow.
local function save_call(call, ...)
  local json = encode(call)
  add_cost(25, #json)
  redis.call('HSET', key.store(call.run), call.id, json, ...)
  return json
end

-- The call that an attempt token still owns, and its run. A worker that has been replaced gets nothing.
local function owned_call(token)
  local call = load_call(string.match(token, '^[^/]*'))
  local run = call and call.token == token and call.status == 'running' and load_run(call.run)
  if run then return call, run end
end

-- Its worker found a secret in its arguments, so the names that were made from them go too.
local function relabel(call, label) call.label, call.key, call.dependency = label, nil, nil end

local function quiet_for(call)
  if call.status ~= 'running' then return nil end
  local active = tonumber(redis.call('HGET', key.store(call.run), field.active(call.id)))
  return now - (active or call.started)
end

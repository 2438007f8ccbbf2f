-- Loading and saving runs, calls and workers, and the lifetime of their keys.
-- ARGV[1] is a script's input as JSON. Later arguments are payloads, stored without being parsed.
local input = cjson.decode(ARGV[1])
local encode, decode = cjson.encode, cjson.decode
local clock = redis.call('TIME')
-- Rounded to what cjson's 14 digits can carry.
local now = clock[1] + math.floor(clock[2] / 100) / 1e4
local SHARED_LIFETIME = '2592000' -- 30 days

local function fail(kind, message)
  -- As text, since Redis 6.2 cannot raise a table. On one line, since Redis 8 would put a line break on the wire.
  error('REPRIEVE ' .. kind .. ' ' .. string.gsub(message, '[%z\1-\31]', ' '), 0)
end

local stored_format = tonumber(redis.call('GET', key.format))
if stored_format and stored_format > FORMAT then
  fail('format', 'this Redis holds data of format ' .. stored_format .. ', and this release reads up to ' ..
    FORMAT .. ': upgrade Reprieve here')
end

local function parse(json) return json and decode(json) or nil end

local function least(a, b)
  if a and b then return math.min(a, b) end
  return a or b
end

-- Writes to a key that belongs to no one run.
local function write_shared(command, name, ...)
  local answer = redis.call(command, name, ...)
  redis.call('EXPIRE', name, SHARED_LIFETIME)
  return answer
end

local function write(run, command, name, ...)
  local answer = redis.call(command, name, ...)
  redis.call('EXPIREAT', name, run.expires)
  return answer
end

-- Cached, so that nested transitions change one table.
local loaded_runs = {}
local function load_run(id)
  loaded_runs[id] = loaded_runs[id] or parse(redis.call('GET', key.run(id)))
  return loaded_runs[id]
end

local function keep_until(run, moment)
  run.expires = math.ceil(moment)
  local names = redis.call('SMEMBERS', key.owned(run.id))
  local fixed = {key.store, key.unfinished, key.recent, key.jobs, key.completions, key.children, key.shell, key.owned}
  for _, name_for in ipairs(fixed) do names[#names + 1] = name_for(run.id) end
  names[#names + 1] = run.name and key.run_named(run.name)
  for _, name in ipairs(names) do redis.call('EXPIREAT', name, run.expires) end
end

local function save_run(run)
  local needed = run.touched + run.rules.abandon_after + run.rules.retention
  -- Renewed with time to spare, so that it happens rarely.
  if not run.closed and run.expires < needed then keep_until(run, needed + run.rules.abandon_after) end
  redis.call('SET', key.run(run.id), encode(run), 'EXAT', run.expires)
end

local function touch(run)
  if run.closed or now - run.touched < math.min(5, run.rules.abandon_after / 10) then return end
  run.touched = now
  save_run(run)
  local parent = run.parent and load_run(run.parent)
  if parent then touch(parent) end
end

-- The run that a client asked for.
local function require_run(id)
  local run = load_run(id) or fail('unknown_run', 'no run ' .. id .. ': check the id; a run is forgotten once its retention is over')
  touch(run)
  return run
end

local function require_open(run)
  if run.closed then fail('run_closed', 'run ' .. run.id .. ' is closed (' .. run.closed_why .. '): start a new run') end
end

-- A call's id ends with its run's.
local function run_of(id) return string.match(id, '%-(%w+)$') or '' end
local function load_call(id) return parse(redis.call('HGET', key.store(run_of(id)), id)) end

local function require_call(run, id)
  return run_of(id) == run.id and load_call(id) or fail('unknown_call', 'run ' .. run.id .. ' has no call ' .. id)
end

local function save_call(call)
  local json = encode(call)
  redis.call('HSET', key.store(call.run), call.id, json)
  return json
end

-- The call that an attempt token still owns, and its run. Fences out a worker that has been replaced.
local function owned_call(token)
  local call = load_call(string.match(token, '^[^/]*'))
  local run = call and call.token == token and call.status == 'running' and load_run(call.run)
  if run then return call, run end
end

local function load_worker(name) return parse(redis.call('HGET', key.workers, name)) end
local function save_worker(worker) write_shared('HSET', key.workers, worker.name, encode(worker)) end

local function workers_serving(category)
  local count = 0
  for _, json in ipairs(redis.call('HVALS', key.workers)) do
    local worker = decode(json)
    if worker.serves[category] and worker.lease_until > now and not worker.draining then count = count + 1 end
  end
  return count
end

local function quiet_for(call)
  if call.status ~= 'running' then return nil end
  local active = tonumber(redis.call('HGET', key.store(call.run), field.active(call.id)))
  return now - (active or call.started)
end

-- A call as clients read it. Joined as text, so that a large result is never parsed here.
local function view(call, json, result)
  result = result or redis.call('HGET', key.store(call.run), field.result(call.id)) or 'null'
  return '{"now":' .. now .. ',"call":' .. (json or encode(call)) .. ',"result":' .. result ..
    ',"quiet":' .. (quiet_for(call) or 'null') ..
    ',"workers":' .. (call.status == 'queued' and workers_serving(call.category) or 'null') .. '}'
end

local function views(ids)
  local found = {}
  for _, id in ipairs(ids) do
    local call = load_call(id)
    found[#found + 1] = call and view(call)
  end
  return '[' .. table.concat(found, ',') .. ']'
end

-- False if this request was already carried out, its answer having been lost on the way.
local function first_time()
  return redis.call('SET', key.once(input.nonce), 1, 'NX', 'EX', 120) and true
end

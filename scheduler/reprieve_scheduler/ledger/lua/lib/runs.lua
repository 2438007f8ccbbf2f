-- Loading and saving runs, the lifetime of their keys, and what their budgets have left.

-- Cached, so that nested transitions change one table.
local loaded_runs = {}
local function load_run(id)
  add_cost(loaded_runs[id] and 1 or 30)
  loaded_runs[id] = loaded_runs[id] or parse(redis.call('GET', key.run(id)))
  return loaded_runs[id]
end

local function name_key(run)
  return run.tenant and key.tenant_run_named(run.tenant, run.name) or key.run_named(run.name)
end

-- A run owns a key for each call's output, without limit. The sweep renews those past the first page.
local function renew_owned(run, cursor)
  local page = redis.call('SSCAN', key.owned(run.id), cursor, 'COUNT', 500)
  for _, name in ipairs(page[2]) do redis.call('EXPIREAT', name, run.expires) end
  add_cost(50 + 4 * #page[2])
  if page[1] == '0' then redis.call('HDEL', key.renewing, run.id) else write_shared('HSET', key.renewing, run.id, page[1]) end
end

local function keep_until(run, moment)
  run.expires = math.ceil(moment)
  renew_owned(run, '0')
  local id = run.id
  local fixed = {
    key.store(id), key.unfinished(id), key.recent(id), key.jobs(id), key.completions(id), key.children(id), key.shell(id),
    key.sightings(id), key.owned(id), key.limited_jobs(id),
  }
  for _, name in ipairs(fixed) do redis.call('EXPIREAT', name, run.expires) end
  if run.name then redis.call('EXPIREAT', name_key(run), run.expires) end
end

local function save_run(run)
  add_cost(30)
  local needed = run.touched + run.rules.abandon_after + run.rules.retention
  -- Renewed with time to spare, so that it happens rarely.
  if not run.closed and run.expires < needed then keep_until(run, needed + run.rules.abandon_after) end
  redis.call('SET', key.run(run.id), encode(run), 'EXAT', run.expires)
end

local function save_run_later(run) at_end(run, function() save_run(run) end) end

local function touch(run)
  if run.closed or now - run.touched < math.min(5, run.rules.abandon_after / 10) then return end
  run.touched = now
  save_run(run)
  local parent = run.parent and load_run(run.parent)
  if parent then touch(parent) end
end

-- The run that a client asked for. To one that sees only a `scope`, which is a tenant or '' for none, others do not exist.
local function require_run(id, scope)
  local run = load_run(id)
  if not run or scope and scope ~= (run.tenant or '') then
    fail('unknown_run', 'no run ' .. id .. ': check the id; a run is forgotten once its retention is over')
  end
  touch(run)
  return run
end

local function require_open(run)
  if not run.closed then return end
  fail('run_closed', 'run ' .. run.id .. ' is closed (' .. run.closed_why .. '): start a new run' ..
    (run.source and '; ' .. snapshot_in_words(run) or ''))
end

local function left(limit, used) return limit and math.max(0, limit - used) end

-- A child never has more than any ancestor has left.
local function remaining(run)
  local parent = run.parent and load_run(run.parent)
  local above = parent and remaining(parent) or {}
  return {
    seconds = left(run.deadline, now),
    steps = least(left(run.step_cap, run.steps), above.steps),
    tokens = least(left(run.working_tokens, run.tokens), above.tokens),
  }
end

-- The RunState of messages.py, as JSON.
local function state_of(run)
  return encode({
    now = now, run = run, remaining = remaining(run), unfinished = redis.call('SCARD', key.unfinished(run.id)),
    owned = describe_owned(run),
  })
end

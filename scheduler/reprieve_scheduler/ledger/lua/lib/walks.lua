-- Closing or landing walks a run's jobs, calls and descendants, of which there may be any number. A script takes its
-- share of steps and stores its place, as the Walk of records.py. The owner goes on from there, or else the sweep.
local PAGE, LEFT_TO_OWNER, CLOSED_RUNS_LISTED = 50, 1, 1000

local function mark_closed(run, why, by)
  end_step(run)
  run.closed, run.closed_why, run.closed_by = now, why, by
  if run.name then redis.call('DEL', name_key(run)) end
  keep_until(run, now + run.rules.retention)
  save_run(run)
  redis.call('ZREM', key.runs, run.id)
  write_shared('ZADD', key.closed_runs, stamp, run.id)
  redis.call('ZREMRANGEBYRANK', key.closed_runs, 0, -CLOSED_RUNS_LISTED - 1)
  remember_run(run)
  if run.source and not run.parent then give_up_workspace(run, why) end
  if why ~= 'by its owner' then raise_event(run, 'run.closed', {why = why}) end
  redis.call('PUBLISH', key.run_channel(run.id), '{}')
end

local function mark_landed(run, root)
  run.landed, run.expiry = now, run.expiry or (root and root.expiry)
  end_step(run)
  save_run(run)
  remember_run(run)
end

local function enter(walk, run)
  local phase = 'calls'
  if walk.how == 'close' and not run.closed then
    mark_closed(run, run.id == walk.root and walk.why or 'its parent closed', walk.by)
    phase = 'jobs'
  elseif walk.how == 'land' and not run.landed then
    mark_landed(run, load_run(walk.root))
  end
  table.insert(walk.path, {run = run.id, phase = phase, cursor = '0', ids = {}})
end

local function read_page(visit)
  add_cost(20)
  if visit.phase == 'jobs' then
    local from = tonumber(visit.cursor)
    visit.ids = redis.call('LRANGE', key.jobs(visit.run), from, from + PAGE - 1)
    visit.cursor = #visit.ids == PAGE and tostring(from + PAGE) or nil
  else
    local set = visit.phase == 'calls' and key.unfinished(visit.run) or key.children(visit.run)
    local page = redis.call('SSCAN', set, visit.cursor, 'COUNT', PAGE)
    visit.ids, visit.cursor = page[2], page[1] ~= '0' and page[1] or nil
  end
end

local function deal_with(walk, run, phase, id)
  if phase == 'children' then
    local child = load_run(id)
    return child and enter(walk, child)
  end
  local call = load_call(id)
  if phase == 'jobs' then
    -- A server started in the background is meant to end this way.
    local had_finished = call.finished and call.finished <= run.closed
    if had_finished or call.promoted_by ~= 'request' then settle_fate(run, call, 'abandoned') end
  elseif not call.finished and (walk.force or not call.stop) then
    stop(run, call, ending_with_run(run, call, walk.how), walk.force)
  end
end

local function take_step(walk)
  local visit = walk.path[#walk.path]
  local run = load_run(visit.run)
  if run and visit.ids[1] then
    deal_with(walk, run, visit.phase, table.remove(visit.ids, 1))
  elseif run and visit.cursor then
    read_page(visit)
  elseif run and visit.phase == 'jobs' then
    visit.phase, visit.cursor = 'calls', '0'
  elseif run and visit.phase == 'calls' then
    walk.stopping = walk.stopping + redis.call('SCARD', key.unfinished(run.id))
    visit.phase, visit.cursor = 'children', '0'
  else
    table.remove(walk.path)
  end
end

-- How many calls are still on their way out, or nil if the walk is not over.
local function walk_on(name, walk)
  while walk.path[1] and not over_budget() do take_step(walk) end
  if walk.path[1] then
    write_shared('HSET', key.walks, name, encode(walk))
    return nil
  end
  redis.call('HDEL', key.walks, name)
  return walk.stopping
end

-- `how` is close or land. `force` ends calls without waiting for their workers.
local function end_family(root, how, why, force, by)
  local name = root.id .. ':' .. how .. (force and ':force' or '')
  local walk = parse(redis.call('HGET', key.walks, name))
  if not walk then
    walk = {root = root.id, how = how, why = why, by = by, force = force, stopping = 0, path = {}}
    enter(walk, root)
  end
  walk.driven = why ~= 'abandoned' and now or 0
  return walk_on(name, walk)
end

local function finish_neglected_walks()
  for _, name in ipairs(redis.call('HRANDFIELD', key.walks, PAGE)) do
    if over_budget() then return end
    local walk = decode(redis.call('HGET', key.walks, name))
    if math.abs(now - walk.driven) >= LEFT_TO_OWNER then walk_on(name, walk) end
  end
end

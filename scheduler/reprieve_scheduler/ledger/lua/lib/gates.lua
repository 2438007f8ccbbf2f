-- A gate limits calls over all workers: a tool's `rate` or `concurrency`, or a tenant's `max_running`.
-- A call takes a permit at each of its gates, and only then gets its Celery message. It keeps a permit until it ends, or
-- at a gate with a period, until that long after its tool began.
-- Calls with the same gates wait in one line, so only the head of a line is ever looked at.
local cached_manifests, named_jobs = nil, {}

-- A line's name lists its category and then its gates.
local function line_of(call)
  local names = {call.category}
  for i, gate in ipairs(call.gates) do names[i + 1] = gate.name end
  return encode(names)
end

-- A call's own copy of a gate is as it was at submission. Nil if the limit has been lifted since.
local function gate_in_force(gate)
  cached_manifests = cached_manifests or load_manifests()
  for _, manifest in ipairs(cached_manifests) do
    -- Tools' rules are the best offer's, and a tenant's are those of the best that has the tenant.
    if manifest.gates[gate.name] or not string.find(gate.name, '^tenant:') then return manifest.gates[gate.name] end
  end
  return #cached_manifests == 0 and gate or nil
end

local function is_gate_full(gate)
  add_cost(10)
  gate = gate_in_force(gate)
  if not gate then return false end
  local free = gate.most - redis.call('SCARD', key.gate_permits(gate.name))
  if free <= 0 or not gate.period then return free <= 0 end
  -- The latest start is first, so if this one is within the period, so are all before it.
  local starts = key.gate_starts(gate.name)
  local start = tonumber(redis.call('LINDEX', starts, free - 1))
  if start and start > now + 1 then -- The clock has stepped back.
    start = now
    redis.call('LSET', starts, free - 1, string.format('%.4f', now))
  end
  return start and now < start + gate.period
end

-- A full gate of the call's, and if the one called `preferred` is full, that one.
local function first_full_gate(call, preferred)
  local found
  for i = (call.permits_kept or 0) + 1, #call.gates do
    local gate = call.gates[i]
    if (not found or gate.name == preferred) and is_gate_full(gate) then found = gate_in_force(gate) end
  end
  return found
end

local function take_permit(gate, id) write_shared('SADD', key.gate_permits(gate.name), id) end

local function give_up_permit(gate, call)
  if redis.call('SREM', key.gate_permits(gate.name), call.id) == 0 or not (gate.period and call.started) then return end
  gate = gate_in_force(gate) or gate
  local starts = key.gate_starts(gate.name)
  redis.call('LPUSH', starts, string.format('%.4f', now))
  redis.call('LTRIM', starts, 0, gate.most - 1)
  redis.call('EXPIRE', starts, math.ceil(gate.period) + 60)
end

-- Each gate lists its lines by the turn of their heads.
local function reindex_waiters(line)
  local names, turn = decode(line), redis.call('ZRANGE', key.line(line), 0, 0, 'WITHSCORES')[2]
  add_cost(15 * #names)
  for i = 2, #names do
    local lines = key.gate_lines(names[i])
    if turn then
      write_shared('ZADD', lines, turn, line)
      write_shared('SADD', key.gates, names[i])
    elseif redis.call('ZREM', lines, line) == 1 and redis.call('EXISTS', lines) == 0 then
      redis.call('SREM', key.gates, names[i])
    end
  end
end

local function leave_line(line, id)
  if id then
    redis.call('ZREM', key.line(line), id)
    redis.call('ZREM', key.held_back(decode(line)[1]), id)
  end
  reindex_waiters(line)
end

local function admit(run, call)
  add_cost(150)
  for _, gate in ipairs(call.gates) do take_permit(gate, call.id) end
  route(run, call)
end

-- Others may keep two of a call's gates full by turns. So once it has been passed over at two, it takes its permits one by
-- one and keeps them. Every call lists its gates in the same order, so no two can wait for each other.
local function pass_over(call, name)
  if call.passed_at == name and not call.permits_kept then return end
  call.permits_kept, call.passed_at = call.permits_kept or call.passed_at and 0, name
  while call.permits_kept and not is_gate_full(call.gates[call.permits_kept + 1]) do
    call.permits_kept = call.permits_kept + 1
    take_permit(call.gates[call.permits_kept], call.id)
  end
  save_call(call)
end

-- Admits the calls that these gates hold back, the earliest turn first. A line that another gate holds is passed over.
local function open_gates(names)
  local passed = {}
  for _, name in ipairs(names) do passed[name] = 0 end
  repeat
    local name, line, turn
    for each, lines in pairs(passed) do
      add_cost(5)
      local found = redis.call('ZRANGE', key.gate_lines(each), lines, lines, 'WITHSCORES')
      if not found[1] then
        passed[each] = nil
      elseif not turn or tonumber(found[2]) < turn then
        name, line, turn = each, found[1], tonumber(found[2])
      end
    end
    if not line then return end
    local id = redis.call('ZRANGE', key.line(line), 0, 0)[1]
    local call = id and load_call(id)
    local run = call and call.status == 'queued' and call.held_by and load_run(call.run)
    local gate = run and first_full_gate(call, name)
    if gate then
      passed[name] = (gate.name ~= name or call.permits_kept) and passed[name] + 1 or nil
      if gate.name ~= name then pass_over(call, name) end
    else
      leave_line(line, id)
      if run then
        call.admitted, call.held_by, call.passed_at, call.permits_kept = now, nil, nil, nil
        admit(run, call)
        save_call(call)
      end
    end
  until over_budget()
end

local function open_gates_of(call)
  local names = {}
  for i, gate in ipairs(call.gates) do names[i] = gate.name end
  open_gates(names)
end

-- Queues a call, or holds it back. One that is retried keeps its turn.
local function admit_or_hold(run, call)
  if not call.gates then return route(run, call) end
  local line = line_of(call)
  if not call.turn then
    call.turn = write_shared('INCR', key.turns)
    open_gates_of(call)
  end
  local gate = first_full_gate(call)
  local is_first = redis.call('ZCOUNT', key.line(line), '-inf', call.turn) == 0
  if is_first and not gate then return admit(run, call) end
  call.status, call.held_by = 'queued', (gate or call.gates[1]).name
  write_shared('ZADD', key.line(line), call.turn, call.id)
  write_shared('ZADD', key.held_back(call.category), call.submitted, call.id)
  reindex_waiters(line)
  schedule_look(call)
end

-- Once the call is saved, `open_gates_of` must follow.
local function leave_gates(call)
  if call.held_by then
    leave_line(line_of(call), call.id)
    redis.call('ZREM', key.due, call.id)
  end
  for _, gate in ipairs(call.gates) do give_up_permit(gate, call) end
  call.held_by = nil
end

-- Some of the jobs that hold a gate's permits. Other tenants' are left out.
local function jobs_at_gate(gate, call)
  local MOST_NAMED, jobs = 8, {}
  local name = gate.name .. ' ' .. (call.tenant or '')
  if named_jobs[name] ~= nil then return named_jobs[name] end
  for _, id in ipairs(redis.call('SRANDMEMBER', key.gate_permits(gate.name), MOST_NAMED)) do
    local job = load_call(id)
    if job and job.status == 'running' and job.promoted_by and job.tenant == call.tenant then jobs[#jobs + 1] = id end
  end
  table.sort(jobs)
  named_jobs[name] = #jobs > 0 and jobs
  return named_jobs[name]
end

-- As `prospects_of`, and the jobs that hold it back. A gate is the cause only if some worker could take the call.
local function prospects_at_gates(call)
  local JUST_NOW = 1
  if call.held_by then call.queue = queue_for(load_run(call.run), call) end
  local takers, cause = prospects_of(call)
  if takers == 0 or not call.gates then return takers, cause end
  if call.held_by then
    local gate = first_full_gate(call, call.held_by)
    for _, each in ipairs(call.gates) do gate = gate or each.name == call.held_by and each end
    return 0, gate.limit .. ', so calls wait their turn', not gate.period and jobs_at_gate(gate, call) or nil
  end
  if call.admitted and now - call.admitted < JUST_NOW then return 0, 'its turn has only just come' end
  return takers, cause
end

-- A run's keys may expire while its calls hold permits, and a worker may die before it opens a gate on time.
local function sweep_gates()
  local SAMPLE = 16
  local names = redis.call('SRANDMEMBER', key.gates, SAMPLE)
  for _, name in ipairs(names) do
    for _, id in ipairs(over_budget() and {} or redis.call('SRANDMEMBER', key.gate_permits(name), SAMPLE)) do
      if redis.call('SISMEMBER', key.unfinished(run_of(id)), id) == 0 then redis.call('SREM', key.gate_permits(name), id) end
    end
    if redis.call('EXISTS', key.gate_lines(name)) == 0 then redis.call('SREM', key.gates, name) end
  end
  renew_budget()
  open_gates(names)
end

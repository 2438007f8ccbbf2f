-- The bounded record behind the report, the metrics and the log.

local function count(name, amount) counts[name] = (counts[name] or 0) + (amount or 1) end

local function remember(run, kind, entry)
  add_cost(30)
  write_shared('XADD', key.history, 'MAXLEN', '~', run.rules.history, '*', kind, encode(entry))
end

-- `kind` is expiry, promotion or refusal. Without a call, the event is the run's or its step's own.
local function record_event(run, kind, expiry, call)
  local json = encode({
    kind = kind, at = now, run = run.id, agent = run.agent, expiry = expiry,
    id = call and call.id, key = call and call.key, hang = call and call.hang,
  })
  write_shared('XADD', key.events, 'MAXLEN', '~', math.ceil(run.rules.history / 10), '*', 'event', json)
  logged_events[#logged_events + 1] = json
  if kind ~= 'promotion' and expiry.clock then
    count('expiries|' .. (call and call.category or '') .. '|' .. string.match(expiry.clock, '^[^:]*'))
  end
end

local function remember_run(run)
  remember(run, 'run', {
    id = run.id, agent = run.agent, parent = run.parent, started = run.started, closed = run.closed,
    landed = run.landed, steps = run.steps, tokens = run.tokens, calls = run.calls, budget = run.budget,
    clock = run.expiry and run.expiry.clock, tenant = run.tenant,
  })
end

local function remember_hold(run, call)
  local limits = {}
  for i, gate in ipairs(call.gates) do limits[i] = gate.limit end
  remember(run, 'hold', {id = call.id, ended = call.held_by and now or call.admitted, limits = limits})
end

local function remember_refusal(run, call)
  -- What follows the tool's name quotes its arguments, which the history never holds.
  local why = string.match(call.error, '^bad arguments for [^%s:]*') or call.error
  -- The pattern drops the last character, which the cut may have split.
  if #why > 200 then why = string.gsub(string.sub(why, 1, 200), '[^\128-\191][\128-\191]*$', '...') end
  remember(run, 'refusal', {id = call.id, why = why})
end

local function remember_call(run, call)
  if call.status == 'refused' and call.error then
    local clock_name = call.expiry and call.expiry.clock
    if not clock_name or string.find(clock_name, '^breaker') then remember_refusal(run, call) end
  end
  local none = cjson.null
  -- A row rather than an object: there is one per call, and names would triple its size.
  remember(run, 'call', {
    call.id, run.agent or none, call.tool, call.key or none, call.category, call.status, call.step or none,
    call.submitted, call.started or none, call.ran or none, call.soft or none, call.hard or none,
    call.promoted_by or none, call.expiry and call.expiry.clock or none, call.hang or false,
    string.sub(call.fingerprint, 1, 8),
  })
  count('calls|' .. call.category .. '|' .. call.status)
  if not call.ran then return end
  local bucket = '+Inf'
  for _, bound in ipairs(LATENCY_BUCKETS) do
    if call.ran <= bound then bucket = bound break end
  end
  count('latency|' .. call.category .. '|' .. bucket)
  count('latency_us|' .. call.category .. '|', math.floor(call.ran * 1e6))
end

-- What became of a job's result: collected, rerun, abandoned or cancelled. Only the first fate is kept.
local function settle_fate(run, job, fate)
  if job.fate then return end
  local by = job.cancelled_by or job.stop and job.stop.by
  -- Someone chose to end it, so nobody wanted its result.
  if by and by ~= 'run_close' and by ~= 'run_landing' then fate = 'cancelled' end
  job.fate = fate
  save_call(job)
  remember(run, 'fate', {id = job.id, agent = run.agent, tool = job.tool, key = job.key, fate = fate})
end

local function acknowledge(run, call)
  if not call.finished or not call.promoted_by then return end
  if redis.call('ZREM', key.completions(run.id), call.id) == 1 then apply_waiting_changes(run, call) end
  settle_fate(run, call, 'collected')
end

local function note_run_expiry(run, clock_name)
  if run.expiry then return end
  run.expiry = expiry_of(run, clock_name)
  save_run(run)
  record_event(run, 'expiry', run.expiry)
  remember_run(run)
end

local function note_step_expiry(run, index, clock_name)
  local step = run.step
  if not step or step.index ~= index or step.clock then return end
  step.clock = clock_name
  save_run(run)
  record_event(run, 'expiry', expiry_of(run, clock_name))
end

-- How steps and runs end.
-- @include calls
-- @include journal
-- @include runs
-- @include transitions
local function end_step(run)
  local step = run.step
  if not step then return end
  if step.deadline and now >= step.deadline then note_step_expiry(run, step.index, 'step_deadline') end
  remember(run, 'step', {
    run = run.id, agent = run.agent, index = step.index, started = step.started, seconds = now - step.started,
    calls = step.calls, clock = step.clock,
  })
  run.step = nil
  save_run(run)
end

-- The run and its descendants, parents first.
local function family(run)
  local runs, at = {run}, 1
  while runs[at] do
    for _, id in ipairs(redis.call('SMEMBERS', key.children(runs[at].id))) do runs[#runs + 1] = load_run(id) end
    at = at + 1
  end
  return runs
end

-- Stops every unfinished call of a run. Answers how many are still on their way out.
local function stop_calls(run, ending_for, force)
  for _, id in ipairs(redis.call('SMEMBERS', key.unfinished(run.id))) do
    local call = load_call(id)
    stop(run, call, ending_for(call), force)
  end
  return redis.call('SCARD', key.unfinished(run.id))
end

local function close(root, why, force)
  local stopping = 0
  for _, run in ipairs(family(root)) do
    if not run.closed then
      end_step(run)
      run.closed, run.closed_why = now, run == root and why or 'its parent closed'
      for _, id in ipairs(redis.call('LRANGE', key.jobs(run.id), 0, -1)) do
        local job = load_call(id)
        -- A server started in the background is meant to end this way.
        if job.finished or job.promoted_by ~= 'request' then settle_fate(run, job, 'abandoned') end
      end
      if run.name then redis.call('DEL', key.run_named(run.name)) end
      keep_until(run, now + run.rules.retention)
      save_run(run)
      redis.call('ZREM', key.runs, run.id)
      remember_run(run)
      redis.call('PUBLISH', key.run_channel(run.id), '{}')
    end
    stopping = stopping + stop_calls(run, function() return {status = 'cancelled', error = 'its run was closed'} end, force)
  end
  return stopping
end

local function state_is_gone(run, call)
  local holder = run.pins[call.affinity] or 'that it was sent to'
  run.pins[call.affinity] = nil
  save_run(run)
  return {status = 'lost', error = 'worker ' .. holder .. ' has stopped, and the ' .. call.affinity ..
    ' state it held for this run is gone. This call did not start; the next one starts afresh'}
end

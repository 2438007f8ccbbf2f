-- How steps and runs end.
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

-- How a call ends because its run has closed or landed.
local function ending_with_run(run, call, how)
  if how == 'close' then return {status = 'cancelled', error = 'its run was closed', by = 'run_close'} end
  local clock_name = run.expiry and run.expiry.clock
  return {
    status = clock_name and 'timed_out' or 'cancelled', error = 'its run landed', hurry = true, hang = is_hanging(call),
    clock = clock_name, expiry = clock_name and expiry_of(run, clock_name, call), by = not clock_name and 'run_landing' or nil,
  }
end

-- The run may have been pinned afresh since `holder`, the worker that the call was sent to, stopped.
local function state_is_gone(run, call, holder)
  if run.pins[call.affinity] == holder then run.pins[call.affinity] = nil end
  save_run(run)
  return {status = 'lost', error = 'worker ' .. holder .. ' has stopped, and the ' .. call.affinity ..
    ' state it held for this run is gone. This call did not start; the next one starts afresh'}
end

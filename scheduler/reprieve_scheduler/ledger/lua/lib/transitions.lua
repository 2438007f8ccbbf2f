-- The changes of a call's state. An `ending` has the fields of Ending in records.py.
-- An ending writes the call and its result, frees its queue, worker and gates, and tells its run's channel. It adds to
-- `completions` and the outbox, or `unreceived`; and to the latency samples, the breaker, `history`, `counters` and the audit trail.
local KEPT_RECENT = 200

local function add_call(run, call)
  run.calls = run.calls + 1
  call.run, call.tenant, call.order, call.submitted = run.id, run.tenant, run.calls, now
  if not is_for_programs(call) and write(run, 'RPUSH', key.recent(run.id), call.id) >= 2 * KEPT_RECENT then
    redis.call('LTRIM', key.recent(run.id), -KEPT_RECENT, -1)
  end
  save_run_later(run)
end

local function list_as_job(run, call, by)
  call.promoted_by, call.promoted_at = by, now
  if not call.finished then
    count_new_job(run, call)
    note_job_started(run, call)
  end
  if is_for_programs(call) then return end
  write(run, 'RPUSH', key.jobs(run.id), call.id)
  redis.call('HSET', key.store(run.id), field.job_like(call.fingerprint), call.id)
  count('promotions|' .. call.category .. '|' .. by)
  if by ~= 'request' then
    if by == 'step' then note_step_expiry(run, call.step, 'step_deadline') end
    record_event(run, 'promotion', expiry_of(run, by == 'step' and 'step_deadline' or 'tool:' .. call.tool, call), call)
  end
end

local function promote(run, call, early)
  local by_step = call.soft_clock == 'step_deadline' and not early
  list_as_job(run, call, call.promotion_asked and 'request' or by_step and 'step' or 'soft')
  if call.status == 'queued' then
    schedule_look(call)
    task_described(run, call, 'sent')
  else
    task_event(call, 'started', {timestamp = call.started})
    raise_new_wait(run, call)
  end
  announce(call, view(call, save_call(call)))
end

-- An expiry lists the calls in flight, so it is written down now, before this call has ended.
local function attach_expiry(run, call, ending)
  if not ending.clock or ending.expiry then return ending end
  if ending.clock == 'run_wall_clock' then
    ending.hang = is_hanging(call)
    note_run_expiry(run, ending.clock)
  elseif ending.clock == 'step_deadline' or ending.clock == 'step_call_cap' then
    note_step_expiry(run, call.step, ending.clock)
  elseif ending.clock == 'insufficient_budget' then
    note_run_expiry(run, 'run_wall_clock')
  end
  ending.expiry = expiry_of(run, ending.clock, call)
  return ending
end

-- `report` and `result` come from the worker, when it is the one that ends the call.
local function finish(run, call, ending, report, result)
  report = report or {}
  add_cost(120)
  attach_expiry(run, call, ending)
  if call.status == 'queued' and not call.held_by then
    withdraw(call)
  elseif call.status == 'running' then
    redis.call('HDEL', key.held(call.worker), call.token)
    if ending.status == 'timed_out' or ending.status == 'cancelled' then
      if report.quiet and ending.hang ~= nil then ending.hang = is_hanging(call, report) end
      -- A worker that reports has looked just now. Without one, the last that was seen stands.
      call.where = report.where or not report.ran and call.waiting and call.waiting.where or nil
      call.waited = report.waiting or not report.ran and call.waiting or nil
      call.limit = limit_behind(call, ending.clock)
      -- An entry of its own, just before the call's row.
      remember(run, 'stop', describe_stop(call, ending, report))
    end
  end
  if call.held_by or call.admitted then remember_hold(run, call) end
  if call.turn then leave_gates(call) end
  local accepted = call.status ~= nil
  call.cancelled_by = (call.stop or ending).by
  call.status, call.error, call.expiry, call.hang = ending.status, ending.error, ending.expiry, ending.hang or nil
  call.finished, call.exit_code, call.stop, call.token, call.waiting = now, report.exit_code, nil, nil, nil
  count_as(run, call, nil)
  call.schema, call.unfit, call.host, call.low_until, call.start_by = nil, nil, nil, nil, nil
  call.ran = report.ran or (call.started and math.max(0, now - call.started))

  local store = key.store(run.id)
  redis.call('HDEL', store, field.args(call.id), field.active(call.id))
  -- They may be passwords.
  for n = (call.inputs_read or 0) + 1, call.inputs or 0 do redis.call('HDEL', store, field.input(call.id, n)) end
  redis.call('SREM', key.unfinished(run.id), call.id)
  if call.promoted_by then
    store_completion(run, call)
    note_job_ended(run, call)
  elseif accepted and call.caller and call.status ~= 'cancelled' then
    write_shared('ZADD', key.unreceived, stamp, call.id)
  end

  if report.sample then learn_latency(run, call, report.sample, report.silence or 0, report.loop) end
  if accepted and call.dependency then learn_health(run, call, report.transport) end
  if call.status == 'refused' then
    record_event(run, 'refusal', call.expiry or expiry_of(run, nil, call), call)
  elseif call.expiry then
    record_event(run, 'expiry', call.expiry, call)
  end
  remember_call(run, call)
  audit(run, call, report.audited)
  if call.trace and write_shared('RPUSH', key.spans, encode({call = call, agent = run.agent})) > 10000 then
    redis.call('LPOP', key.spans)
  end
  if accepted then task_ended(call) end
  local seen = view(call, result and save_call(call, field.result(call.id), result) or save_call(call), result)
  announce(call, seen)
  if call.turn then open_gates_of(call) end
  return seen
end

-- A running call is ended by its worker, so that its processes are gone once it is final. `force` ends it at once.
local function stop(run, call, ending, force)
  if call.finished then return end
  if call.status == 'queued' then return finish(run, call, ending) end
  call.stop = call.stop or attach_expiry(run, call, ending)
  instruct_worker(call)
  if force then finish(run, call, call.stop) else save_call(call) end
end

local function never_started(call)
  local takers, cause = prospects_at_gates(call)
  cause = cause or takers > 0 and 'every ' .. call.category .. ' worker was busy' or 'no worker serves the ' ..
    call.category .. ' category (start one with `reprieve worker --category ' .. call.category .. '`)'
  return {status = 'timed_out', clock = 'queue:' .. call.category, error = 'never started: ' .. cause}
end

local function reach_soft_limit(run, call, force)
  if call.finished or call.promoted_by then return end
  local killer = killing_clock(call)
  if not killer then return promote(run, call) end
  local ending = call.status == 'queued' and never_started(call) or {status = 'timed_out', hurry = true}
  ending.clock = call.soft_clock or ending.clock or killer
  stop(run, call, ending, force)
end

local function reach_queue_limit(run, call)
  local ending = never_started(call)
  if run.deadline and now >= run.deadline then ending.clock = 'run_wall_clock' end
  finish(run, call, ending)
end

local function can_retry(call)
  return call.idempotent and not (call.retries or call.promoted_by or call.affinity or call.stop or call.inputs_read) and
    now < (call.hard_at or math.huge)
end

-- The attempt is over without a result: try once more if that is safe, else say so.
local function rescue(run, call, why, result)
  if not can_retry(call) then
    if call.affinity and run.pins[call.affinity] == call.worker then why = why .. '; the state it held for this run is gone' end
    return finish(run, call, call.stop or {status = 'lost', error = why}, nil, result)
  end
  redis.call('HDEL', key.held(call.worker), call.token)
  redis.call('HDEL', key.store(run.id), field.result(call.id), field.active(call.id), field.shown(call.id),
    field.read_to(call.id))
  redis.call('DEL', key.output(call.id))
  task_event(call, 'retried', {exception = 'its worker was lost'})
  call.retries, call.start_by = 1, least(call.hard_at, least(now + run.rules.max_queue, run.deadline))
  if call.turn then leave_gates(call) end
  count_as(run, call, nil)
  call.worker, call.host, call.token, call.started, call.chars = nil, nil, nil, nil, nil
  admit_or_hold(run, call)
  save_call(call)
  if call.turn then open_gates_of(call) end
end

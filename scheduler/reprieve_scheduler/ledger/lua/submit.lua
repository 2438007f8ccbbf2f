-- Records a call and queues its Celery message, or refuses it. Its limits are fitted here, against Redis's clock,
-- so that none can outlast its step or run. ARGV[2] is the arguments, ARGV[3] the rules that scripts enforce.
-- Reads the catalog's version and the breaker. Writes the run, the call, and its queue or its gates' line.
local run, call = require_run(input.run), input.call
local earlier = load_call(call.id)
if earlier then
  if earlier.fingerprint ~= call.fingerprint then
    fail('conflict', 'this call_id was already used in the run with another tool or other arguments: use a new one')
  end
  if earlier.caller ~= call.caller then
    earlier.caller = call.caller
    save_call(earlier)
    redis.call('ZREM', key.unreceived, call.id)
  end
  -- A program that starts a job looks for its result among the completions. A model reads it in this reply.
  if call.by_model or not input.background then acknowledge(run, earlier) end
  return view(earlier)
end
require_open(run)
if (redis.call('HGET', key.catalog, 'version') or '') ~= input.catalog then return end
if run.catalog ~= input.catalog then
  run.catalog = input.catalog
  for name, value in pairs(decode(ARGV[3])) do run.rules[name] = value end
end

local is_budgeted = not (run.source and is_collecting(call))
local have, step, rules = is_budgeted and remaining(run) or {}, is_budgeted and run.step or nil, run.rules
call.step, call.unplanned = step and step.index, input.catalog == '' or nil
if input.low or run.priority then call.low_until = now + rules.max_queue / 2 end
call.queue, call.pinned_to = key.queue(call.category) .. '@', call.affinity and run.pins[call.affinity] -- Until it is routed.

local function refusal()
  local function refused(clock_name, why) return {status = 'refused', clock = clock_name, error = why} end
  if run.landed and is_budgeted then return refused(run.expiry and run.expiry.clock, 'the run has landed') end
  if have.seconds and have.seconds <= rules.min_useful then
    return refused('insufficient_budget', string.format('the run has %.1f s of working time left', have.seconds))
  end
  if have.tokens == 0 then
    note_run_expiry(run, 'run_token_cap')
    return refused('run_token_cap', 'the run has spent its tokens')
  end
  if step and step.deadline and now >= step.deadline then
    return refused('step_deadline', 'this step is past its deadline: make the call in the next step')
  end
  if step and step.calls >= (run.budget.calls_per_step or math.huge) then
    return refused('step_call_cap', 'this step has made its ' .. step.calls .. ' calls: make the call in the next step')
  end
  if step then step.calls = step.calls + 1 end
  if input.refusal then return refused(nil, input.refusal) end
  if redis.call('SCARD', key.unfinished(run.id)) >= rules.max_jobs then
    return refused(nil, 'the run already has ' .. rules.max_jobs .. ' unfinished calls (max_jobs): wait for some, or cancel them')
  end
  if redis.call('ZCARD', key.queued(call.category)) >= rules.max_queue_depth then
    return refused(nil, 'the ' .. call.category .. ' queue already holds ' .. rules.max_queue_depth ..
      ' calls (max_queue_depth): try later, or add workers')
  end
  if call.gates and redis.call('ZCARD', key.line(line_of(call))) >= rules.max_queue_depth then
    return refused(nil, (first_full_gate(call) or call.gates[1]).limit .. ', and ' .. rules.max_queue_depth ..
      ' calls already wait their turn (max_queue_depth): try later')
  end
  local vanished = run.source and not call.anywhere and why_vanished(run)
  if vanished then return refused(nil, vanished) end
  if call.pinned_to and not load_worker(call.pinned_to) then return state_is_gone(run, call, call.pinned_to) end
  call.retry_after = breaker_wait(run, call)
  if call.retry_after then
    return refused('breaker:' .. call.dependency,
      string.format('%s keeps timing out or cannot be reached: retry in %.0f s', call.dependency, math.ceil(call.retry_after)))
  end
end

fit_limits(call, is_budgeted and run or {rules = rules}, input.max_soft, input.background)
local ending = refusal()
add_call(run, call)
if ARGV[4] then redis.call('HSET', key.store(run.id), field.audited(call.id), ARGV[4]) end -- For the audit trail.
if ending then return finish(run, call, ending) end

local twin = redis.call('HGET', key.store(run.id), field.job_like(call.fingerprint))
twin = twin and load_call(twin)
if twin and (not twin.finished or redis.call('ZSCORE', key.completions(run.id), twin.id)) then
  call.same_as = twin.id
  settle_fate(run, twin, 'rerun')
end
write(run, 'SADD', key.unfinished(run.id), call.id)
if input.background then list_as_job(run, call, 'request') end
admit_or_hold(run, call)
task_described(run, call, 'sent')
local json = save_call(call, field.args(call.id), ARGV[2])
-- A foreground caller needs only its deadline now. The rest comes with the result.
return input.background and view(call, json) or encode({soft = call.soft, soft_clock = call.soft_clock})

-- Gives a queued call to a worker under a new attempt token. A duplicate message finds nothing to claim.
-- Reads the call, its arguments, its run and the run's shell. Writes the call, its queue and the worker's `held`.
local call, run = load_call(input.id), load_run(run_of(input.id))
if not call or not run then return end
local head, is_budgeted = head_of(run), not (run.source and is_collecting(call))
local deadline = is_budgeted and run.deadline or nil

if call.token ~= input.token then
  if call.status ~= 'queued' or call.queue ~= input.queue then return end
  if run.closed or run.landed and is_budgeted then
    -- The walk that ends the run's calls has not reached this one yet.
    finish(run, call, ending_with_run(run, call, run.closed and 'close' or 'land'))
    return
  end
  if now >= call.start_by then
    reach_queue_limit(run, call)
    return
  end
  if deadline and deadline - now <= run.rules.min_useful then
    finish(run, call, {status = 'refused', clock = 'insufficient_budget', error = "the run's time went by in the queue"})
    return
  end
  if now >= call.soft_at then reach_soft_limit(run, call) end
  if call.finished or call.held_by then return end

  dequeue(call)
  if call.unplanned then
    -- It was submitted before any worker had published the rules.
    local gates, of_tenant = input.gates or {}, run.tenant and gate_in_force({name = 'tenant:' .. run.tenant})
    if of_tenant and of_tenant.most then table.insert(gates, 1, of_tenant) end
    call.unplanned, call.gates = nil, gates[1] and gates
    if call.gates then
      admit_or_hold(run, call)
      save_call(call)
      return
    end
  end
  -- The run may have found its home, or started a server, while the call waited.
  local queue = queue_for(run, call)
  if queue ~= call.queue and call.pinned_to ~= input.worker and
      unmet_need(load_worker(input.worker) or {serves = {}}, queue) then
    route(run, call)
    save_call(call)
    if call.pinned_to and not load_worker(call.pinned_to) then finish(run, call, state_is_gone(run, call, call.pinned_to)) end
    return
  end

  call.status, call.started, call.worker, call.token, call.host = 'running', now, input.worker, input.token, input.host
  -- A retry keeps its first attempt's deadline.
  call.hard_at = call.hard_at or least(call.hard and now + call.hard, deadline)
  if redis.call('HEXISTS', key.workers, input.worker) == 0 then
    save_worker({name = input.worker, serves = {}, lease = input.lease, lease_until = now + input.lease})
  end
  write_shared('HSET', key.held(input.worker), input.token, call.inputs or '0')
  save_call(call)
  task_started(run, call)
end

local stored = redis.call('HMGET', key.store(run.id), field.args(call.id), field.env)
local by_run = deadline and call.hard_at >= deadline - 0.001
local uses_shell_state = call.tool == 'shell' or call.tool == 'run.snapshot' or string.find(call.tool, '^git_')
local period
for _, gate in ipairs(call.gates or {}) do period = period or gate.period end
local sightings = call.by_model and {}
if sightings and (call.tool == 'write_file' or call.tool == 'multi_file_write') then
  sightings = redis.call('LRANGE', key.sightings(run.id), 0, -1)
end
return '{"args":' .. stored[1] .. ',"env":' .. stored[2] .. ',"attempt":' .. encode({
  tool = call.tool, schema = call.schema, workspace = run.workspace, by_token = call.by_token, promoted_by = call.promoted_by,
  soft = call.soft, soft_in = call.soft_at - now, hard_in = call.hard_at and call.hard_at - now,
  hard_clock = by_run and 'run_wall_clock' or 'tool:' .. call.tool, run_in = deadline and deadline - now,
  killing_clock = killing_clock(call), inputs = call.inputs, idle = call.idle, memory = call.memory,
  disk = not call.anywhere and head.disk or nil, anywhere = call.anywhere, low = call.low_until and true,
  copy = run.source and (call.anywhere and 0 or use_workspace(head)),
  unsettled = call.affinity and not call.pinned_to or needs_host(head, call) and not head.host or nil,
  trace = call.trace, early = call.early, usual_silence = call.usual_silence, period = period, sightings = sightings,
  usual_loop = call.usual_loop, default_hard = call.default_hard,
  family = run.parent and head.id, tenant = run.tenant, shell = uses_shell_state and read_hash(key.shell(run.id)) or nil,
}) .. '}'

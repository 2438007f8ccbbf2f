-- Ends an attempt with its worker's report, if the token still owns the call.
-- In: token, status, clock, error, ordered (stopped on the ledger's order), exit_code, ran, sample, transport,
-- ends_at, kept, shell (changed state), survivor; ARGV[2] the result, ARGV[3] the last text.
local call, run = owned_call(input.token)
if not call then return end
append_output(run, call, ARGV[3], input.ends_at)
if input.status == 'lost' then
  rescue(run, call, input.error, ARGV[2])
  return
end

if input.shell and not call.promoted_by then
  for name, value in pairs(input.shell) do write(run, 'HSET', key.shell(run.id), name, value) end
end

if input.survivor then
  local job = {
    id = string.match(input.survivor, '^[^/]*'), token = input.survivor, status = 'running', started = now,
    tool = call.tool, category = call.category, queue = call.queue, worker = call.worker, step = call.step,
    label = 'left running by: ' .. (call.label or call.id), soft = 0, soft_at = now, reason = 'until the run ends',
    hard = run.deadline and run.deadline - now, hard_at = run.deadline,
  }
  job.call_id, job.fingerprint, call.left_running = job.id, job.id, job.id
  add_call(run, job)
  write(run, 'SADD', key.unfinished(run.id), job.id)
  list_as_job(run, job, 'request')
  write_shared('HSET', key.held(job.worker), job.token, 0)
  save_call(job)
  task_described(job, 'received')
  task_event(job, 'started')
  -- The order to stop crossed with this report.
  if call.stop then stop(run, job, {status = 'cancelled', error = call.stop.error}) end
end

local ending = call.stop and (input.ordered or input.clock) and call.stop or
  {status = input.status, clock = input.clock, error = input.error}
finish(run, call, ending, input, ARGV[2])

-- Ends an attempt with its worker's report, if the token still owns the call. ARGV[2] is the result, ARGV[3] the last text.
-- Reads the call and its run. Writes its `output`, the run's shell and sightings, and the ending (see transitions.lua).
local SIGHTINGS_KEPT = 2000
local report, call, run = input.report, owned_call(input.token)
if not call then return end
if report.label then relabel(call, report.label) end
append_output(run, call, input.piece, ARGV[3])
if report.status == 'lost' then
  rescue(run, call, report.error, ARGV[2])
  return
end

call.cpu, call.peak_memory = report.cpu, report.peak_memory
report_changes(run, call, report)
if report.sightings then
  write(run, 'RPUSH', key.sightings(run.id), unpack(report.sightings))
  redis.call('LTRIM', key.sightings(run.id), -SIGHTINGS_KEPT, -1)
end

if report.leftover then
  local job = {
    id = string.match(report.leftover, '^[^/]*'), token = report.leftover, status = 'running', started = now,
    tool = call.tool, category = call.category, queue = call.queue, worker = call.worker, host = call.host, step = call.step,
    label = 'left running by: ' .. (call.label or call.id), soft = 0, soft_at = now, reason = 'until the run ends',
    hard = run.deadline and run.deadline - now, hard_at = run.deadline, open_ended = run.deadline and true,
  }
  job.call_id, job.fingerprint, call.left_running = job.id, job.id, job.id
  -- It is a job like any other, so it takes over the call's permits.
  for _, gate in ipairs(call.gates or {}) do
    if not gate.period then
      job.gates, job.turn = job.gates or {}, call.turn
      table.insert(job.gates, gate)
      take_permit(gate, job.id)
    end
  end
  add_call(run, job)
  write(run, 'SADD', key.unfinished(run.id), job.id)
  count_as(run, job, 'server')
  list_as_job(run, job, 'request')
  write_shared('HSET', key.held(job.worker), job.token, 0)
  save_call(job)
  task_started(run, job)
  -- The call was told to stop just as it ended, so what it left running must stop instead.
  if call.stop or run.closed then
    local cause = call.stop or {error = 'its run was closed', by = 'run_close'}
    stop(run, job, {status = 'cancelled', error = cause.error, by = cause.by})
  end
end

local ending = call.stop and (report.instructed or report.clock) and call.stop or
  {status = report.status, clock = report.clock, error = report.error}
finish(run, call, ending, report, ARGV[2])

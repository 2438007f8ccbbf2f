-- Stops a call. A worker that passes on Celery's revocation names no run.
-- Reads the run. Ends a queued call (see transitions.lua), or writes a running one's `stop` and tells its worker.
local run = input.run and require_run(input.run) or load_run(run_of(input.id))
local call = input.run and require_call(run, input.id) or run and load_call(input.id)
if call then stop(run, call, {status = 'cancelled', error = input.why, by = input.by}) end

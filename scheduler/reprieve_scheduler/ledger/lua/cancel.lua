-- In: id, run (absent when a worker asks), why. Out: a view of the call.
local run = input.run and require_run(input.run) or load_run(run_of(input.id))
local call = input.run and require_call(run, input.id) or run and load_call(input.id)
if not call then return end
stop(run, call, {status = 'cancelled', error = input.why})
return view(call)

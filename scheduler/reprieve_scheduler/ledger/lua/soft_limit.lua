-- A caller's soft limit has come. A running call is left to its worker, which knows its latest output
-- and cwd, unless `force` is set. In: run, id, force. Out: a view of the call.
local run = require_run(input.run)
local call = require_call(run, input.id)
if input.force or call.status == 'queued' then reach_soft_limit(run, call, input.force) end
return view(call)

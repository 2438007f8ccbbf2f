-- A caller's soft limit has come. Unless `force` is set, a running call is left to its worker, which knows its
-- latest output and directory.
-- @include calls
-- @include runs
-- @include transitions
-- @include views
local run = require_run(input.run)
local call = require_call(run, input.id)
if input.force or call.status == 'queued' then reach_soft_limit(run, call, input.force) end
return view(call)

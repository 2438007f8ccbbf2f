-- In: run, id, acknowledge (if it is final). Out: a view of the call.
local run = require_run(input.run)
local call = require_call(run, input.id)
if input.acknowledge then acknowledge(run, call) end
return view(call)

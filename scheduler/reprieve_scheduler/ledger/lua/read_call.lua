-- Reads a call, and acknowledges it if asked to and it is final. That writes `completions`, its fate and the run's shell.
local run = require_run(input.run)
local call = require_call(run, input.id)
if input.acknowledge then acknowledge(run, call) end
return view(call)

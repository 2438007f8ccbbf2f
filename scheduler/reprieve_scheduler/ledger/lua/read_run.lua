-- Reads a run, and what it has left.
-- @include runs
local run = require_run(input.run)
return encode({
  now = now, run = run, remaining = remaining(run), unfinished = redis.call('SCARD', key.unfinished(run.id)),
})

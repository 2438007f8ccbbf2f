-- Stops all work of a run and its children, and refuses more.
-- @include endings
-- @include expiries
-- @include journal
-- @include runs
-- @include transitions
local root = require_run(input.run)
local have = remaining(root)
local fired = have.seconds == 0 and 'run_wall_clock' or (have.tokens == 0 or root.spend_refused) and 'run_token_cap'
if fired then note_run_expiry(root, fired) end

local stopping = 0
for _, run in ipairs(family(root)) do
  if not run.landed then
    run.landed, run.expiry = now, run.expiry or root.expiry
    end_step(run)
    save_run(run)
    remember_run(run)
  end
  stopping = stopping + stop_calls(run, function(call)
    local clock_name = run.expiry and run.expiry.clock
    return {
      status = clock_name and 'timed_out' or 'cancelled', error = 'its run landed', hurry = true, hang = is_hanging(call),
      clock = clock_name, expiry = clock_name and expiry_of(run, clock_name, call),
    }
  end, input.force)
end
return stopping

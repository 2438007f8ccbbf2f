-- Charges one step to a run and its ancestors, unless a run clock is out.
-- Reads and writes those runs. The step before, and any expiry, go to `history` and `events`.
local run = require_run(input.run)
require_open(run)
local repeated = done_before(input.nonce)
if repeated then return repeated end

local have = remaining(run)
local fired = have.seconds == 0 and 'run_wall_clock' or have.tokens == 0 and 'run_token_cap' or have.steps == 0 and 'run_step_cap'
if fired then note_run_expiry(run, fired) end
if run.expiry then return encode(run.expiry) end
if run.landed then fail('run_closed', 'run ' .. run.id .. ' has landed: start a new run with resume=') end

end_step(run)
run.spend_refused = nil
local charged = run
while charged do
  charged.steps = charged.steps + 1
  if charged == run then
    run.step = {index = run.steps, started = now, calls = 0, deadline = run.budget.step and now + run.budget.step}
  end
  save_run(charged)
  charged = charged.parent and load_run(charged.parent)
end
mark_done(input.nonce, run.step.index)
return run.step.index

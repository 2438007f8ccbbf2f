-- Charges tokens to a run and its ancestors. With `strict`, only if they fit. Reads and writes only those runs.
local run = require_run(input.run)
if done_before(input.nonce) then return end
if input.strict and input.tokens > (remaining(run).tokens or input.tokens) then
  -- The run may go on with a smaller request. If it lands instead, this is why.
  run.spend_refused = true
  save_run(run)
  return encode(expiry_of(run, 'run_token_cap'))
end
mark_done(input.nonce)
run.spend_refused = nil
while run do
  run.tokens = run.tokens + input.tokens
  save_run(run)
  run = run.parent and load_run(run.parent)
end

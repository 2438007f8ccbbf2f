-- Charges tokens to a run and its ancestors. With `strict`, only if they fit.
-- In: run, tokens, strict, nonce. Out: {} or {expiry}.
local run = require_run(input.run)
if redis.call('EXISTS', key.once(input.nonce)) == 1 then return '{}' end
if input.strict and input.tokens > (remaining(run).tokens or input.tokens) then
  note_run_expiry(run, 'run_token_cap')
  return encode({expiry = run.expiry})
end
first_time()
while run do
  run.tokens = run.tokens + input.tokens
  save_run(run)
  run = run.parent and load_run(run.parent)
end
return '{}'

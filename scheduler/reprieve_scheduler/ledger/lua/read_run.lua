-- In: run, or name; with_landing. Out: {now, run, remaining, unfinished, landing}.
local id = input.run or redis.call('GET', key.run_named(input.name)) or fail('unknown_run', 'no open run has that name')
local run = require_run(id)
return encode({
  now = now, run = run, remaining = remaining(run), unfinished = redis.call('SCARD', key.unfinished(id)),
  landing = input.with_landing and redis.call('HGET', key.store(id), field.landing) or nil,
})

-- What a finished call teaches about its latency.
local MOST_LATENCY_KEYS, KEPT_SAMPLES = 20000, 21

local function add_sample(name, seconds)
  local length = redis.call('RPUSH', key.latency(name), string.format('%.4f', seconds))
  -- The upkeep is done on every tenth sample of a busy key.
  if length > 10 and length % 10 ~= 0 then return end
  write_shared('LTRIM', key.latency(name), -KEPT_SAMPLES, -1)
  if write_shared('ZADD', key.latency_index, now, name) == 1 and redis.call('ZCARD', key.latency_index) > MOST_LATENCY_KEYS then
    redis.call('DEL', key.latency(redis.call('ZPOPMIN', key.latency_index)[1]))
  end
end

local function learn_latency(run, call, seconds)
  -- A failing test suite is a real sample. A command that failed before it got going is not.
  local did_its_work = call.status == 'succeeded' or
    (call.status == 'failed' and seconds >= (call.usual and call.usual / 2 or 1))
  if not did_its_work then return end
  add_sample(call.tool, seconds)
  if call.key then add_sample(call.tool .. '|' .. call.key, seconds) end
  add_sample(call.tool .. '|' .. (call.key or '') .. '|' .. run.place, seconds)
end

-- What a finished call teaches: its latency, and whether its dependency is healthy.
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

local function save_breaker(run, call, breaker)
  local lifetime = math.ceil(math.max(600, 2 * run.rules.breaker_cooldown))
  redis.call('SET', key.breaker(call.dependency), encode(breaker), 'EX', lifetime)
end

-- Seconds until the call is worth retrying, or nil if it may go ahead, perhaps as the one probe.
local function breaker_wait(run, call)
  local breaker = parse(redis.call('GET', key.breaker(call.dependency)))
  if not breaker or not breaker.open_until then return nil end
  if now < breaker.open_until then return breaker.open_until - now end
  breaker.probe, breaker.open_until = call.id, now + run.rules.breaker_cooldown
  save_breaker(run, call, breaker)
end

local function learn_health(run, call, unhealthy)
  if not unhealthy and (call.status == 'succeeded' or call.status == 'failed') then
    redis.call('DEL', key.breaker(call.dependency))
    return
  end
  local breaker = parse(redis.call('GET', key.breaker(call.dependency))) or {failures = 0}
  if unhealthy then
    breaker.failures = breaker.failures + 1
    if breaker.failures >= run.rules.breaker_failures then breaker.open_until = now + run.rules.breaker_cooldown end
  elseif breaker.probe == call.id then
    -- The probe ended without an answer, so the next call takes its place.
    breaker.open_until = now
  else
    return
  end
  breaker.probe = nil
  save_breaker(run, call, breaker)
end

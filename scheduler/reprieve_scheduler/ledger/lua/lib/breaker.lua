-- The circuit breaker of each dependency. A tenant has its own.

local function breaker_key(run, call)
  return run.tenant and key.tenant_breaker(run.tenant, call.dependency) or key.breaker(call.dependency)
end

local function save_breaker(run, call, breaker)
  local lifetime = math.ceil(math.max(600, 2 * run.rules.breaker_cooldown))
  redis.call('SET', breaker_key(run, call), encode(breaker), 'EX', lifetime)
end

-- Seconds until the call is worth retrying, or nil if it may go ahead, perhaps as the one probe.
local function breaker_wait(run, call)
  local breaker = parse(redis.call('GET', breaker_key(run, call)))
  if not breaker or not breaker.open_until then return nil end
  if breaker.open_until > now + run.rules.breaker_cooldown + 1 then -- The clock has stepped back.
    breaker.open_until = now + run.rules.breaker_cooldown
    save_breaker(run, call, breaker)
  end
  if now < breaker.open_until then return breaker.open_until - now end
  breaker.probe, breaker.open_until = call.id, now + run.rules.breaker_cooldown
  save_breaker(run, call, breaker)
end

-- A limit that the caller chose says nothing about the dependency, so only the shared limits count.
local function timed_out_by_shared_limit(call)
  if call.hang then return not call.own_soft end
  local limit, by_caller = limit_behind(call, call.expiry and call.expiry.clock)
  return limit and not by_caller
end

local function learn_health(run, call, transport_failed)
  local unhealthy = transport_failed or timed_out_by_shared_limit(call)
  if not unhealthy and (call.status == 'succeeded' or call.status == 'failed') then
    redis.call('DEL', breaker_key(run, call))
    return
  end
  local breaker = parse(redis.call('GET', breaker_key(run, call))) or {failures = 0}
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

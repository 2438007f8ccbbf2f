-- A worker says how its attempts at delivery ended, renews its lease on those under way, and takes more events.
-- Reads the catalog's `webhooks` and the events' runs. Writes the outboxes and `receivers`.
local LONGEST_BACKOFF, MOST_OUTBOXES = 30, 200
-- A worker has one request out at a time, so only its latest answer is kept for a repeat.
local latest = parse(done_before(input.worker))
if latest and latest.nonce == input.nonce then return encode(latest.taken) end

local function load_receiver(tenant) return parse(redis.call('HGET', key.receivers, tenant)) or {} end
local function save_receiver(tenant, receiver) write_shared('HSET', key.receivers, tenant, encode(receiver)) end

-- The pause grows with the trouble's age. The clock's last digits serve as jitter.
local function after_backoff(since)
  return now + math.min(math.max(1, (now - since) / 2), LONGEST_BACKOFF) * (1 - clock[2] % 100 / 500)
end

local function note_attempt(attempt)
  local tenant, receiver = attempt.tenant, load_receiver(attempt.tenant)
  if not attempt.failure then
    remove_event(tenant, attempt.event, 'delivered')
    if not receiver.failing_since then return end
    receiver.failing_since, receiver.retry_at, receiver.gone = nil, nil, nil
    return save_receiver(tenant, receiver)
  end
  add_cost(40)
  count('webhooks|' .. tenant .. '|failed')
  redis.call('ZADD', key.outbox_due(tenant), 'XX', ticks(after_backoff(decode(attempt.event).at)), attempt.event)
  if receiver.url ~= attempt.url then receiver = {url = attempt.url} end
  receiver.failure, receiver.failed_at, receiver.failing_since = attempt.failure, now, receiver.failing_since or now
  receiver.retry_at = receiver.retry_at or after_backoff(now)
  receiver.gone = attempt.gone and now or nil
  if attempt.pause then receiver.paused_until = math.max(receiver.paused_until or 0, now + attempt.pause) end
  save_receiver(tenant, receiver)
end

-- A new event is tried at once, even while others fail: the receiver may object only to them.
local function due_events(tenant, url, room)
  local receiver, due = load_receiver(tenant), key.outbox_due(tenant)
  if receiver.url ~= url then receiver = {} end
  local told_to_stop = receiver.gone and now - receiver.gone <= input.uptime
  if room <= 0 or told_to_stop or now < (receiver.paused_until or 0) then return {} end
  if not receiver.failing_since then return redis.call('ZRANGEBYSCORE', due, UNTRIED, stamp, 'LIMIT', 0, room) end
  local untried = redis.call('ZRANGEBYSCORE', due, UNTRIED, UNTRIED, 'LIMIT', 0, room)
  if untried[1] or now < receiver.retry_at then return untried end
  -- Two retries stand for the whole backlog. One is the latest, so that old events which always fail cannot bury it.
  local first = redis.call('ZRANGEBYSCORE', due, UNTRIED, stamp, 'LIMIT', 0, 1)[1]
  if not first then return {} end
  local last = redis.call('ZREVRANGEBYSCORE', due, stamp, UNTRIED, 'LIMIT', 0, 1)[1]
  receiver.retry_at = after_backoff(receiver.failing_since)
  save_receiver(tenant, receiver)
  return {first, room > 1 and last ~= first and last or nil}
end

local leased_until, taken = ticks(now + input.lease), {}
for tenant, events in pairs(input.under_way) do
  for _, event in ipairs(events) do redis.call('ZADD', key.outbox_due(tenant), 'XX', leased_until, event) end
end
for _, attempt in ipairs(input.ended) do note_attempt(attempt) end

renew_budget()
local tenants = redis.call('SRANDMEMBER', key.outboxes, MOST_OUTBOXES)
for i = 1, #tenants do
  if over_budget() then break end
  add_cost(30)
  local tenant = tenants[(i + clock[2]) % #tenants + 1] -- None is always the last.
  local webhook = webhook_for(tenant)
  local url = webhook and input.urls[webhook]
  for _, event in ipairs(url and due_events(tenant, url, input.at_once - #(input.under_way[tenant] or {})) or {}) do
    local run = load_run(decode(event).run)
    if run then
      add_cost(20, #(run.agent or ''))
      redis.call('ZADD', key.outbox_due(tenant), leased_until, event)
      taken[#taken + 1] = {tenant = tenant, webhook = webhook, event = event, agent = run.agent}
    else
      remove_event(tenant, event, 'expired')
    end
  end
end
if taken[1] or input.ended[1] then mark_done(input.worker, encode({nonce = input.nonce, taken = taken})) end
return encode(taken)

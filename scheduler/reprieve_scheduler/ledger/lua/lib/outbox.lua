-- Events that wait for a webhook. Each tenant has an outbox, and runs with no tenant have the one named ''.
-- An event is the Event of outbox.py, as JSON. It is a member of `outbox`, by its age, and of `outbox_due`.
local MOST_EVENTS, UNTRIED = 50000, '0'

-- Whichever script raises an event must know whether a worker will deliver it, even while none is running. So the
-- catalog lists each webhook: as true while an active offer has it, and then as the moment at which it lapses. Until
-- then its workers may only be down, while others that never had it serve their categories.
local WEBHOOK_OUTLASTS_OFFER = 3600

local function listed_webhooks()
  local listed = parse(redis.call('HGET', key.catalog, 'webhooks')) or {}
  for webhook, lapses in pairs(listed) do
    if lapses ~= true and now >= lapses then listed[webhook] = nil end
  end
  return listed
end

local function list_webhooks(manifests)
  local listed = listed_webhooks()
  for webhook, lapses in pairs(listed) do
    if lapses == true then listed[webhook] = now + WEBHOOK_OUTLASTS_OFFER end
  end
  for _, manifest in ipairs(manifests) do
    for webhook in pairs(manifest.webhooks or {}) do listed[webhook] = true end
  end
  if next(listed) then
    redis.call('HSET', key.catalog, 'webhooks', encode(listed))
  else
    redis.call('HDEL', key.catalog, 'webhooks')
  end
end

-- The webhook that gets a tenant's events: its own, else the top-level one, else nil.
local webhooks = nil
local function webhook_for(tenant)
  webhooks = webhooks or listed_webhooks()
  return webhooks[tenant] and tenant or webhooks[''] and ''
end

-- `how` is delivered, expired or dropped.
local function remove_event(tenant, event, how)
  add_cost(20)
  if redis.call('ZREM', key.outbox(tenant), event) == 1 then count('webhooks|' .. tenant .. '|' .. how) end
  redis.call('ZREM', key.outbox_due(tenant), event)
end

local function oldest_event(tenant) return redis.call('ZRANGE', key.outbox(tenant), 0, 0)[1] end

local function raise_event(run, kind, data)
  local tenant = run.tenant or ''
  if not webhook_for(tenant) then return end
  -- It starts with its time, since Redis orders the untried ones by their text.
  local event = '{"at":' .. stamp .. 'e-4,' .. string.sub(encode({type = kind, run = run.id, data = data}), 2)
  add_cost(40)
  write_shared('ZADD', key.outbox(tenant), stamp, event)
  write_shared('ZADD', key.outbox_due(tenant), UNTRIED, event)
  write_shared('SADD', key.outboxes, tenant)
  if redis.call('ZCARD', key.outbox(tenant)) > MOST_EVENTS then remove_event(tenant, oldest_event(tenant), 'dropped') end
  at_end('outbox', function() redis.call('PUBLISH', key.outbox_channel, '') end)
end

local function store_completion(run, call)
  if is_for_programs(call) then return end
  write(run, 'ZADD', key.completions(run.id), now, call.id)
  raise_event(run, 'job.completed', {id = call.id, tool = call.tool, status = call.status})
end

-- Names a wait that needs the agent. Each prompt is a new one, but a stuck job is not stuck anew when its cause changes.
local SUSPECT_SILENCE = 60 -- As in waits.py.
local function name_of_wait(call)
  local waiting = call.waiting
  if not waiting then return (quiet_for(call) or 0) >= SUSPECT_SILENCE and 'stuck' or nil end
  if waiting.kind == 'timer' or waiting.kind == 'listening' then return nil end
  if is_watching(call, waiting) then return nil end
  return waiting.kind == 'input' and waiting.inputs .. ':' .. (waiting.detail or '') or 'stuck'
end

local function raise_new_wait(run, call)
  local name = name_of_wait(call)
  if name and not is_for_programs(call) and name ~= call.reported_wait then
    raise_event(run, 'job.waiting', {id = call.id, tool = call.tool, kind = (call.waiting or {}).kind or 'other'})
  end
  call.reported_wait = name
end

-- An event lasts as long as its run's keys and its webhook. Workers check the first too, but none may be trying.
local function expire_events()
  for _, tenant in ipairs(redis.call('SRANDMEMBER', key.outboxes, 20)) do
    local event = oldest_event(tenant)
    while event and not over_budget() and not (webhook_for(tenant) and load_run(decode(event).run)) do
      remove_event(tenant, event, 'expired')
      event = oldest_event(tenant)
    end
    if not event then redis.call('SREM', key.outboxes, tenant) end
  end
end

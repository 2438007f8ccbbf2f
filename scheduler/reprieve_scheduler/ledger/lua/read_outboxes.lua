-- Reads each outbox that has a webhook, events or a past failure, and the webhooks that ready workers have.
local outboxes, ready = {}, {}
local function read_outbox(tenant)
  if outboxes[tenant] then return end
  local oldest = redis.call('ZRANGE', key.outbox(tenant), 0, 0, 'WITHSCORES')[2]
  outboxes[tenant] = {
    webhook = webhook_for(tenant), backlog = redis.call('ZCARD', key.outbox(tenant)), oldest = oldest and oldest / TICKS,
    receiver = parse(redis.call('HGET', key.receivers, tenant)),
  }
end

for webhook in pairs(listed_webhooks()) do read_outbox(webhook) end
for _, manifest in ipairs(load_manifests()) do
  if manifest.ready then ready[#ready + 1] = manifest.webhooks end
end
for _, tenant in ipairs(redis.call('SMEMBERS', key.outboxes)) do read_outbox(tenant) end
for _, tenant in ipairs(redis.call('HKEYS', key.receivers)) do
  if webhook_for(tenant) then read_outbox(tenant) end
end
return encode({now = now, outboxes = outboxes, ready = ready})

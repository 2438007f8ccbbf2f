-- Celery's wire formats: the task message, and the events that Flower shows.
-- Events leave from the transition itself, so Flower's state is the ledger's whoever ends a call.
-- Neither carries arguments, output or error text.
local NO_ARGUMENTS = 'W1tdLCB7fSwgeyJjYWxsYmFja3MiOiBudWxsLCAiZXJyYmFja3MiOiBudWxsLCAiY2hhaW4iOiBudWxsLCAiY2hvcmQiOiBudWxsfV0='

local is_heard = nil

local function task_message(call, lane, pushed)
  local id = '"' .. call.id .. '"'
  return '{"properties":{"delivery_tag":"' .. call.id .. '@' .. pushed .. '","correlation_id":' .. id ..
    ',"reply_to":"","delivery_mode":2,"delivery_info":{"exchange":"","routing_key":' .. encode(call.queue) ..
    '},"priority":' .. lane .. ',"body_encoding":"base64"},"body":"' .. NO_ARGUMENTS ..
    '","content-encoding":"utf-8","content-type":"application/json","headers":{"lang":"py",' ..
    '"task":"reprieve.call","id":' .. id .. ',"shadow":' .. encode(call.tool) ..
    ',"eta":null,"expires":null,"group":null,"group_index":null,"retries":0,"timelimit":[null,null],' ..
    '"root_id":' .. id .. ',"parent_id":null,"argsrepr":"()","kwargsrepr":"{}","origin":"reprieve",' ..
    '"ignore_result":true,"replaced_task_nesting":0,"stamped_headers":null,"stamps":{}}}'
end

local function message_stamp(message) return tonumber(string.match(message, '"delivery_tag": ?"[^@"]*@(%d+)"')) end

-- Answers how many heard them.
local function publish_events(body, tag)
  return redis.call('PUBLISH', '/' .. input.db .. '.celeryev/task.multi', '{"body":' .. body ..
    ',"content-encoding":"utf-8","content-type":"application/json","headers":{},"properties":{"delivery_tag":"' ..
    tag .. '","delivery_info":{"exchange":"celeryev","routing_key":"task.multi"}}}')
end

-- Events are costly to make. Monitors subscribe to a pattern, so only a message can tell whether there is one.
local function has_monitor()
  if is_heard == nil then
    is_heard = redis.call('EXISTS', key.monitored) == 1 or
      publish_events('"[]"', 'none') > 0 and redis.call('SET', key.monitored, '1', 'EX', '60') ~= nil
  end
  return is_heard
end

local function task_event(call, kind, event)
  if not has_monitor() then return end
  event.type, event.uuid, event.timestamp = 'task-' .. kind, call.id, event.timestamp or call.finished or now
  event.hostname = call.worker or 'queue@reprieve'
  -- A job is marked in its name, because a state of its own would hide Flower's Terminate button and outrank REVOKED.
  event.name = call.promoted_by and call.tool .. ' [job]' or call.tool
  task_events[#task_events + 1] = event
end

local function task_described(run, call, kind)
  if not has_monitor() then return end
  task_event(call, kind, {
    args = '()', kwargs = encode({agent = run.agent, tenant = run.tenant, run = run.id}), routing_key = call.queue,
    retries = call.retries, timestamp = kind == 'sent' and call.submitted or call.started,
  })
end

local function task_started(run, call)
  task_described(run, call, 'received')
  task_event(call, 'started', {timestamp = call.started})
end

local function task_ended(call)
  if call.status == 'succeeded' then
    task_event(call, 'succeeded', {result = 'succeeded', runtime = call.ran})
  elseif call.status == 'cancelled' then
    task_event(call, 'revoked', {terminated = call.started ~= nil})
  else
    local cause = call.expiry and call.expiry.clock or call.exit_code and 'exit code ' .. call.exit_code
    task_event(call, 'failed', {
      exception = cause and call.status .. ': ' .. cause or call.status, runtime = call.ran, limit = call.limit,
      timed_out_after = call.status == 'timed_out' and (call[call.limit] or call.ran or call.finished - call.submitted) or nil,
    })
  end
end

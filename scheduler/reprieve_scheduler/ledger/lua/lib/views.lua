-- A call as clients read it, and the notice that tells them of a change.
-- @include calls
-- @include routing
-- @include shell
-- @include workers
local LARGEST_NOTICE = 65536

-- Joined as text, so that a large result is never parsed here.
local function view(call, json, result)
  result = result or redis.call('HGET', key.store(call.run), field.result(call.id)) or 'null'
  return '{"now":' .. now .. ',"call":' .. (json or encode(call)) .. ',"result":' .. result ..
    ',"shell_changes":' .. encode(shell_changes_of(call) or cjson.null) ..
    ',"quiet":' .. (quiet_for(call) or 'null') ..
    (call.status == 'running' and is_unreachable(call.worker) and ',"unreachable":true' or '') ..
    ',"workers":' .. (call.status == 'queued' and #takers_of(call) or 'null') .. '}'
end

local function views(ids)
  local found = {}
  for _, id in ipairs(ids) do
    local call = load_call(id)
    found[#found + 1] = call and view(call)
  end
  return '[' .. table.concat(found, ',') .. ']'
end

local function announce(call, seen)
  redis.call('PUBLISH', key.run_channel(call.run), #seen <= LARGEST_NOTICE and seen or encode({id = call.id}))
end

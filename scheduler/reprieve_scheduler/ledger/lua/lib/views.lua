-- A call as clients read it, and the notice that tells them of a change.
local LARGEST_NOTICE, APART = 65536, '{"result_apart":true,'

-- The start of a JSON object that holds a call's result. A script copies a value several times over, so a large
-- result is left out, and the client reads it with a plain command. A small one is joined as text, never parsed.
local function opening_with_result(call, result)
  local store, name = key.store(call.run), field.result(call.id)
  local size = result and #result or redis.call('HSTRLEN', store, name)
  if size > LARGEST_NOTICE then return APART .. '"result":null' end
  add_cost(25, 2 * size)
  return '{"result":' .. (result or size > 0 and redis.call('HGET', store, name) or 'null')
end

local function view(call, json, result)
  local takers, cause, holders
  if call.status == 'queued' then takers, cause, holders = prospects_at_gates(call) end
  return opening_with_result(call, result) .. ',"now":' .. stamp .. 'e-4,"call":' .. (json or encode(call)) ..
    ',"shell_changes":' .. encode(shell_changes_of(call) or cjson.null) ..
    ',"quiet":' .. (quiet_for(call) or 'null') ..
    (call.status == 'running' and is_unreachable(call.worker) and ',"unreachable":true' or '') ..
    (holders and ',"held_by_jobs":' .. encode(holders) or '') ..
    (cause and ',"queued_because":' .. encode(cause) or '') .. ',"workers":' .. (takers or 'null') .. '}'
end

-- As many as fit in this script's share, as JSON, and the ids that are left.
local function page_of_views(ids)
  local found = {}
  local rest = visit_some(ids, function(id)
    local call = load_call(id)
    found[#found + 1] = call and view(call)
  end)
  return '"calls":[' .. table.concat(found, ',') .. '],"rest":' .. encode(rest)
end

local function announce(call, seen)
  local whole = #seen <= LARGEST_NOTICE and string.sub(seen, 1, #APART) ~= APART
  redis.call('PUBLISH', key.run_channel(call.run), whole and seen or encode({id = call.id}))
end

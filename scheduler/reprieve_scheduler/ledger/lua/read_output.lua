-- Reads a page of a call's output after a cursor.
local PAGE_CHARS, MOST_CHUNKS = 131072, 2000
local call = require_call(require_run(input.run), input.id)
local function end_of(entry) return tonumber(string.match(entry[1], '%d+')) end

local stream, chunks = key.output(call.id), {}
local entries = redis.call('XRANGE', stream, string.format('%d', input.cursor + 1), '+', 'COUNT', 1)
if entries[1] then
  chunks[1] = {end_of(entries[1]), entries[1][2][2]}
  local last = string.format('%d', chunks[1][1] + PAGE_CHARS)
  for _, entry in ipairs(redis.call('XRANGE', stream, '(' .. entries[1][1], last, 'COUNT', MOST_CHUNKS)) do
    chunks[#chunks + 1] = {end_of(entry), entry[2][2]}
  end
end
return opening_with_result(call) .. ',"done":' .. tostring(call.finished ~= nil) ..
  ',"chars":' .. string.format('%d', call.chars or 0) .. ',"chunks":' .. encode(chunks) .. '}'

-- Reads a call's output after a cursor.
-- @include calls
-- @include runs
local call = require_call(require_run(input.run), input.id)
local chunks = {}
for _, entry in ipairs(redis.call('XRANGE', key.output(call.id), string.format('%d', input.cursor + 1), '+')) do
  chunks[#chunks + 1] = {tonumber(string.match(entry[1], '%d+')), entry[2][2]}
end
local result = redis.call('HGET', key.store(call.run), field.result(call.id))
return '{"done":' .. tostring(call.finished ~= nil) .. ',"chunks":' .. encode(chunks) .. ',"result":' .. (result or 'null') .. '}'

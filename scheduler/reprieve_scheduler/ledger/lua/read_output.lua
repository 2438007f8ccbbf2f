-- In: run, id, cursor. Out: {done, result, chunks: [end offset, text]}.
local call = require_call(require_run(input.run), input.id)
local chunks = {}
for _, entry in ipairs(redis.call('XRANGE', key.output(call.id), string.format('%d', input.cursor + 1), '+')) do
  chunks[#chunks + 1] = {tonumber(string.match(entry[1], '%d+')), entry[2][2]}
end
local result = redis.call('HGET', key.store(call.run), field.result(call.id))
return encode({done = call.finished ~= nil, chunks = chunks, result = result or nil})

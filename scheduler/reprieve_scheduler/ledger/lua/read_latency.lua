-- Reads the samples of the given names, or of every name on record.
local samples = {}
for _, name in ipairs(input.names or redis.call('ZRANGE', key.latency_index, 0, -1)) do
  samples[name] = redis.call('LRANGE', key.latency(name), 0, -1)
end
return encode(samples)

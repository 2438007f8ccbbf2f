-- Reads the samples of the given names.
local samples = {}
for _, name in ipairs(input.names) do
  samples[name] = redis.call('LRANGE', key.latency(name), 0, -1)
end
return encode(samples)

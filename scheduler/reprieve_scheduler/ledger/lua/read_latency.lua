-- In: names, or nothing for every name on record. Out: {name: samples, oldest first}.
local samples = {}
for _, name in ipairs(input.names or redis.call('ZRANGE', key.latency_index, 0, -1)) do
  samples[name] = redis.call('LRANGE', key.latency(name), 0, -1)
end
return encode(samples)

-- Adds latency samples that were learned elsewhere, under the names that have none yet.
for name, samples in pairs(input.samples) do
  if redis.call('EXISTS', key.latency(name)) == 0 then
    for _, seconds in ipairs(samples) do add_sample(name, as_sample(seconds)) end
  end
end

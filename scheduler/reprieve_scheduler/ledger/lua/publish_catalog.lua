-- Stores the offers merged into one catalog, for clients of the first release, unless they have changed meanwhile.
if redis.call('HGET', key.catalog, 'version') ~= input.merged_from then return end
for name, value in pairs(input.fields) do redis.call('HSET', key.catalog, name, value) end
write_shared('HSET', key.catalog, 'version', input.version, 'own_version', input.version, 'merged', input.version)

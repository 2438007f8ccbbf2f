-- Stores the offers merged into one catalog, for clients of the first release, unless they have changed meanwhile.
-- What a worker of the first release has just written must stay until it has been made an offer.
local versions = redis.call('HMGET', key.catalog, 'version', 'own_version')
if versions[1] ~= input.merged_from or versions[2] ~= input.merged_from then return end
for name, value in pairs(input.fields) do redis.call('HSET', key.catalog, name, value) end
write_shared('HSET', key.catalog, 'version', input.version, 'own_version', input.version, 'merged', input.version)

-- A worker replaces the tools of the categories it serves. It fills in the others only while they are empty.
redis.call('SET', key.format, FORMAT, 'EX', SHARED_LIFETIME)
for category, tools in pairs(input.served) do redis.call('HSET', key.catalog, 'tools:' .. category, tools) end
for category, tools in pairs(input.others) do redis.call('HSETNX', key.catalog, 'tools:' .. category, tools) end
write_shared('HSET', key.catalog, 'rules', input.rules, 'version', input.version)

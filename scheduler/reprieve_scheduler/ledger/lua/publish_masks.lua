-- Adds the names that a worker shows in its masks to those of all workers.
for _, name in ipairs(input.names) do write_shared('SADD', key.masks, name) end

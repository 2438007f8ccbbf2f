-- Reads an owned workspace's record and its run's shell state, and gives out the number for a new copy.
local owned = load_owned(input.run)
if not owned then return end
owned.last_copy = math.max(owned.last_copy, input.found) + 1
save_owned(owned)
return encode({owned = owned, shell = read_hash(key.shell(input.run))})

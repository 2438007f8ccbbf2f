-- Reads what workers have published, unless it is still the version that the reader has.
-- @include offers
local versions = redis.call('HMGET', key.catalog, 'version', 'own_version')
if input.known and versions[1] == input.known then return encode({version = input.known}) end
-- A worker of the first release has just published, and may take a call before the next sweep makes an offer of it.
if versions[1] ~= versions[2] then review_offers() end
return encode(read_hash(key.catalog))

-- Reads what workers have published, unless it is still the version that the reader has.
if input.known and redis.call('HGET', key.catalog, 'version') == input.known then return encode({version = input.known}) end
return encode(read_hash(key.catalog))

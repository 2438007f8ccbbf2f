-- Reads what workers have published.
return encode(read_hash(key.catalog))

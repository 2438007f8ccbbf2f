-- Out: the catalog's fields and values in turn.
return encode(redis.call('HGETALL', key.catalog))

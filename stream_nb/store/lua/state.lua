-- KEYS: meta, offsets, waiting
-- Returns the two hashes, the number of ids that wait, and of those not yet looked for.
return {
  redis.call('HGETALL', KEYS[1]),
  redis.call('HGETALL', KEYS[2]),
  redis.call('ZCARD', KEYS[3]),
  redis.call('ZCOUNT', KEYS[3], 0, 0),
}

-- KEYS: meta, offsets, ledger, waiting
-- Returns the two hashes, the number of ids, of those that wait, and of those not yet looked for.
return {
  redis.call('HGETALL', KEYS[1]),
  redis.call('HGETALL', KEYS[2]),
  redis.call('HLEN', KEYS[3]),
  redis.call('ZCARD', KEYS[4]),
  redis.call('ZCOUNT', KEYS[4], 0, 0),
}

-- Reads a build's state in one step.
-- KEYS: meta, offsets, waiting
-- Returns the two hashes, the number of ids with a late label, and how many of those have not been searched for.
return {
  redis.call('HGETALL', KEYS[1]),
  redis.call('HGETALL', KEYS[2]),
  redis.call('ZCARD', KEYS[3]),
  redis.call('ZCOUNT', KEYS[3], 0, 0),
}

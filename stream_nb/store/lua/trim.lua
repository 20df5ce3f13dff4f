-- Drops journal entries that the checkpoint covers. It reads the checkpoint itself: after a failover, one that the
-- caller had read may be ahead of this server's.
-- KEYS: meta, journal.  ARGV: how many microseconds of recent entries to keep.
local checkpoint, clock = redis.call('HGET', KEYS[1], 'checkpoint'), redis.call('TIME')
if not checkpoint then return 0 end
local oldest_kept = math.min(checkpoint + 1, clock[1] * 1e6 + clock[2] - ARGV[1])
return redis.call('XTRIM', KEYS[2], 'MINID', string.format('%.0f', oldest_kept))

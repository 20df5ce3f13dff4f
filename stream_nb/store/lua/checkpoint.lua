-- Makes a fully written copy of the count tables the one that replicas load.
-- KEYS: meta, journal, counts, the new counts
-- ARGV: their version, their number of pieces, their bytes, the checkpoint that they replace, the journal bytes they cover,
--       their checksum
local meta, journal, counts, written = unpack(KEYS)
if redis.call('HGET', meta, 'checkpoint') ~= ARGV[4]
  or redis.call('LLEN', written) ~= tonumber(ARGV[2])
  or #redis.call('XRANGE', journal, ARGV[1], ARGV[1]) == 0 -- a failover or restart lost that version
then
  redis.call('UNLINK', written)
  return 0
end
redis.call('UNLINK', counts)
redis.call('RENAME', written, counts)
redis.call('PERSIST', counts)
redis.call('HSET', meta, 'checkpoint', ARGV[1], 'counts_bytes', ARGV[3], 'counts_check', ARGV[1] .. ' ' .. ARGV[6])
redis.call('HINCRBY', meta, 'journal_bytes', '-' .. ARGV[5])
return 1

-- Adds documents to the index of recent ones, and moves its offsets, if those are as the caller read them.
-- KEYS: meta, offsets, the buckets to append to, then the buckets of the generation to drop, if a new one begins.
-- ARGV: the generation that the caller read, the one to fill, the one to drop, documents added, the oldest one's
--       timestamp, the entries' checksum, the number of partitions, (key, expected, new) for each, then each bucket's
--       packed entries.
-- Returns 1; 0 if an offset has moved; or -1 if the generation has.
local meta, offsets = KEYS[1], KEYS[2]
local current, filled, dropped, documents, since, checksum, partitions = unpack(ARGV, 1, 7)
local first_move = 8
local first_bucket = first_move + 3 * tonumber(partitions)
if (redis.call('HGET', meta, 'generation') or '0') ~= current then return -1 end
for at = first_move, first_bucket - 1, 3 do
  if (redis.call('HGET', offsets, ARGV[at]) or '') ~= ARGV[at + 1] then return 0 end
end
for at = first_move, first_bucket - 1, 3 do redis.call('HSET', offsets, ARGV[at], ARGV[at + 2]) end
if documents == '0' then return 1 end

redis.call('HSET', meta, 'generation', filled)
redis.call('HINCRBY', meta, 'documents:' .. filled, documents)
redis.call('HINCRBY', meta, 'summed:' .. filled, documents)
redis.call('HINCRBY', meta, 'sum:' .. filled, checksum)
redis.call('HSETNX', meta, 'since:' .. filled, since)
for at = first_bucket, #ARGV do redis.call('APPEND', KEYS[3 + at - first_bucket], ARGV[at]) end
if filled ~= current then
  redis.call('UNLINK', unpack(KEYS, 4 + #ARGV - first_bucket))
  redis.call('HDEL', meta, 'documents:' .. dropped, 'since:' .. dropped, 'summed:' .. dropped, 'sum:' .. dropped)
end
return 1

-- Adds documents to the index of recent ones, and moves its offsets, if those are as the caller read them.
-- KEYS: meta, offsets.  Bucket keys share their hash tag, and are made from a prefix.
-- ARGV: the prefix, buckets in a generation, documents in a generation, generations kept, documents added, the oldest
--       one's timestamp, the number of partitions, (key, expected, new) for each, then (bucket, packed entries) pairs.
local meta, offsets = KEYS[1], KEYS[2]
local prefix, buckets, capacity, kept = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local first_bucket = 8 + 3 * tonumber(ARGV[7])
for at = 8, first_bucket - 1, 3 do
  if (redis.call('HGET', offsets, ARGV[at]) or '') ~= ARGV[at + 1] then return 0 end
end
for at = 8, first_bucket - 1, 3 do redis.call('HSET', offsets, ARGV[at], ARGV[at + 2]) end
if ARGV[5] == '0' then return 1 end

local generation = redis.call('HINCRBY', meta, 'generation', 0)
if redis.call('HINCRBY', meta, 'documents:' .. generation, 0) >= capacity then
  generation = redis.call('HINCRBY', meta, 'generation', 1)
  local dropped = generation - kept
  for bucket = 0, buckets - 1 do redis.call('UNLINK', prefix .. dropped .. ':' .. bucket) end
  redis.call('HDEL', meta, 'documents:' .. dropped, 'since:' .. dropped)
end
redis.call('HINCRBY', meta, 'documents:' .. generation, ARGV[5])
redis.call('HSETNX', meta, 'since:' .. generation, ARGV[6])
for at = first_bucket, #ARGV, 2 do
  redis.call('APPEND', prefix .. generation .. ':' .. ARGV[at], ARGV[at + 1])
end
return 1

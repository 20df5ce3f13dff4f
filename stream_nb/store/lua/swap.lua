-- Sets fields of a hash if others are as expected. An empty value stands for an absent field.
-- KEYS: the hash.  ARGV: the number of expected pairs, those (field, value) pairs, then the pairs to set.
local first_new = 2 + 2 * tonumber(ARGV[1])
for at = 2, first_new - 1, 2 do
  if (redis.call('HGET', KEYS[1], ARGV[at]) or '') ~= ARGV[at + 1] then return 0 end
end
redis.call('HSET', KEYS[1], unpack(ARGV, first_new))
return 1

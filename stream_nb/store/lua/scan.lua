-- The next pages of a ledger, in the order of their numbers.
-- KEYS: meta, pages, ledger.  ARGV: the last number read, a budget in bytes.
-- Returns the last number read now, the pages, and the last commit that moved entries to new pages.
local cursor, budget, found = ARGV[1], tonumber(ARGV[2]), {}
for _, listed in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. cursor, '+inf', 'LIMIT', 0, 100)) do
  cursor = listed:sub(1, 16)
  found[#found + 1] = redis.call('HGET', KEYS[3], cursor)
  budget = budget - #found[#found]
  if budget <= 0 then break end
end
return { cursor, found, redis.call('HGET', KEYS[1], 'moved') }

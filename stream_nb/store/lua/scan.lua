-- The next pages of a ledger, oldest first.
-- KEYS: meta, pages, ledger.  ARGV: the stamp of the last page read, a budget in bytes.
-- Returns the stamp of the last page read now, the pages, and the last commit that moved entries to new pages.
local cursor, budget, found = ARGV[1], tonumber(ARGV[2]), {}
local listed = redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. cursor, '+inf', 'WITHSCORES', 'LIMIT', 0, 100)
for at = 1, #listed, 2 do
  cursor, found[#found + 1] = listed[at + 1], redis.call('HGET', KEYS[3], listed[at])
  budget = budget - #found[#found]
  if budget <= 0 then break end
end
return { tonumber(cursor), found, redis.call('HGET', KEYS[1], 'moved') }

-- Counts the pages that fit in one reply, so that huge documents cannot make one call long.
-- The caller then reads them itself: Lua would copy and hash every byte of them.
-- KEYS: ledger.  ARGV: a budget in bytes, then the pages' names.
-- Returns how many of the first pages to read, at least two if there are two.
local budget, count = tonumber(ARGV[1]), 0
while count + 1 < #ARGV and (budget > 0 or count < 2) do
  count = count + 1
  budget = budget - redis.call('HSTRLEN', KEYS[1], ARGV[count + 1])
end
return count

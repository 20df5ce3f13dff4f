-- Reads pages until the reply is large, so that huge documents cannot make one call long.
-- KEYS: ledger.  ARGV: a budget in bytes, then the pages' names.
-- Returns the first pages, at least two if there are two; '' stands for one that is gone.
local budget, found = tonumber(ARGV[1]), {}
while #found + 1 < #ARGV and (budget > 0 or #found < 2) do
  found[#found + 1] = redis.call('HGET', KEYS[1], ARGV[#found + 2]) or ''
  budget = budget - #found[#found]
end
return found

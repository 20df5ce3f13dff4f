-- Reads pages until the reply is large, so that huge documents cannot make one call long.
-- KEYS: ledger.  ARGV: a budget in bytes, then the pages' names.
-- Returns how many of them it looked up, and the (name, page) pairs that it found.
local budget, found, at = tonumber(ARGV[1]), {}, 2
while at <= #ARGV and budget > 0 do
  local pages = redis.call('HMGET', KEYS[1], unpack(ARGV, at, math.min(at + 15, #ARGV)))
  for index = 1, #pages do
    if pages[index] then
      found[#found + 1] = ARGV[at + index - 1]
      found[#found + 1] = pages[index]
      budget = budget - #pages[index]
    end
  end
  at = at + #pages
end
return { at - 2, found }

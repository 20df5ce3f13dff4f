-- Reads entries until the reply is large, so that huge documents cannot make one call long.
-- KEYS: ledger.  ARGV: a budget in bytes, then ids.
-- Returns how many of the ids it looked up, and the (id, entry) pairs that it found.
local budget, found, at = tonumber(ARGV[1]), {}, 2
while at <= #ARGV and budget > 0 do
  local entries = redis.call('HMGET', KEYS[1], unpack(ARGV, at, math.min(at + 15, #ARGV)))
  for index = 1, #entries do
    if entries[index] then
      found[#found + 1] = ARGV[at + index - 1]
      found[#found + 1] = entries[index]
      budget = budget - #entries[index]
    end
  end
  at = at + #entries
end
return { at - 2, found }

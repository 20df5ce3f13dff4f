-- One page of a ledger, bounded in both bytes and entries.
-- KEYS: meta, ledger.  ARGV: cursor, bytes, entries.
-- Returns the next cursor, the (id, entry) pairs, and the build's stamp.
local cursor, budget, found = ARGV[1], tonumber(ARGV[2]), {}
repeat
  local page = redis.call('HSCAN', KEYS[2], cursor, 'COUNT', 10)
  cursor = page[1]
  for _, item in ipairs(page[2]) do
    found[#found + 1] = item
    budget = budget - #item
  end
until cursor == '0' or budget <= 0 or #found >= 2 * tonumber(ARGV[3])
return { cursor, found, redis.call('HGET', KEYS[1], 'stamp') }

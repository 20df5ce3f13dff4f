-- Changes claims, counts and offsets together, or nothing if what the caller read has changed.
-- KEYS: meta, offsets, ledger, copies, waiting, classes, spellings, quality, history, journal
-- ARGV: the stamp that the caller read (or '', to compare everything), the fence that it read,
--       the encoded delta (or ''), then sections, each led by its length,
--       in the order that they are taken below.
-- Returns the model's version, or nil for a conflict.
local meta, offsets, ledger, copies, waiting, classes, spellings, quality, history, journal = unpack(KEYS)
local read_stamp, read_fence, delta = ARGV[1], ARGV[2], ARGV[3]
local CHUNK = 2000 -- unpack fails at 8,000 values
local ENTRY_COST = 4096 -- replaying a journal entry takes about as long as this many bytes do

local cursor = 4
local function section()
  local first = cursor + 1
  cursor = first + tonumber(ARGV[cursor])
  return first, cursor - 1
end

local function call_with_section(command, key)
  local first, last = section()
  for at = first, last, CHUNK do
    redis.call(command, key, unpack(ARGV, at, math.min(at + CHUNK - 1, last)))
  end
end

-- Two sections: (field, value) pairs that must be there, and (field, new value) pairs to write.
-- A field that is written but not listed first must be absent.
local function unchanged(key, skip)
  local first, last = section()
  local first_new, last_new = section()
  if skip then return true end
  local expected = {}
  for at = first, last, 2 do
    if redis.call('HGET', key, ARGV[at]) ~= ARGV[at + 1] then return false end
    expected[ARGV[at]] = true
  end
  for at = first_new, last_new, 2 do
    if not expected[ARGV[at]] and redis.call('HEXISTS', key, ARGV[at]) == 1 then return false end
  end
  return true
end

local function write(key)
  section()
  call_with_section('HSET', key)
end

local function increment(key)
  local first, last = section()
  for at = first, last, 2 do redis.call('HINCRBY', key, ARGV[at], ARGV[at + 1]) end
  return last >= first
end

local stamp, fence, version = unpack(redis.call('HMGET', meta, 'stamp', 'fence', 'version'))
if fence ~= read_fence then return nil end
local untouched = stamp == read_stamp
if not (unchanged(offsets, untouched) and unchanged(ledger, untouched) and unchanged(copies, untouched)) then
  return nil
end

-- Stamps come from the clock, so that none repeats even if Redis goes back in time.
local clock = redis.call('TIME')
stamp = string.format('%.0f', math.max(tonumber(stamp) + 1, clock[1] * 1e6 + clock[2]))
redis.call('HSET', meta, 'stamp', stamp) -- a full Redis refuses this first write, and no later one

cursor = 4
write(offsets)
write(ledger)
write(copies)
call_with_section('HDEL', ledger)
call_with_section('HDEL', copies)
call_with_section('ZADD', waiting)
call_with_section('ZREM', waiting)

local first, last = section()
for at = first, last, 3 do
  local class, spelling, change = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  if redis.call('HINCRBY', classes, class, change) == 0 then
    redis.call('HDEL', classes, class)
    redis.call('HDEL', spellings, class)
  else
    redis.call('HSETNX', spellings, class, spelling)
  end
end

increment(meta)

if increment(quality) then
  -- A point of history whenever the scored documents have grown by 5%, and at least hourly.
  local sums = redis.call('HMGET', quality, 'documents', 'correct', 'loss')
  local previous = cjson.decode(redis.call('LINDEX', history, -1) or '[0, 0]')
  if sums[1] and (tonumber(sums[1]) >= previous[2] * 1.05 + 10 or clock[1] - previous[1] >= 3600) then
    redis.call('RPUSH', history, string.format('[%s,%s,%s,%s]', clock[1], sums[1], sums[2] or 0, sums[3] or 0))
    redis.call('LTRIM', history, -1000, -1)
  end
end

if delta == '' then return version end
redis.call('XADD', journal, stamp, 'after', version, 'delta', delta)
redis.call('HINCRBY', meta, 'journal_bytes', #delta + ENTRY_COST)
redis.call('HSET', meta, 'version', stamp)
return stamp

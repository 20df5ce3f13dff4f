-- Changes claims, counts and offsets together, or nothing if what the caller read has changed.
-- KEYS: meta, offsets, ledger, pages, commits, copies, waiting, classes, spellings, quality, history, journal
-- ARGV: the stamp that the caller read (or '', to compare everything), the fence that it read, the encoded delta (or ''),
--       the last commit that its index knows, the hashes of the ids that it read,
--       then sections, each led by its length, in the order that they are taken below.
-- Returns the new stamp, which is the number of the last page written; or nil for a conflict.
local meta, offsets, ledger, pages, commits, copies, waiting, classes, spellings, quality, history, journal = unpack(KEYS)
local read_stamp, read_fence, delta, indexed, hashes = unpack(ARGV, 1, 5)
local FIRST_SECTION, NUMBER_DIGITS = 6, 16
local MOST_UNSEEN = 500 -- pages
local KEPT_COMMITS = 50000 -- an index that has missed more is loaded again
local CHUNK = 2000 -- unpack fails at 8,000 values
local ENTRY_COST = 4096 -- replaying a journal entry takes about as long as this many bytes do

local cursor = FIRST_SECTION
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

-- A section of (page, 1 or 0) pairs: a page never changes, so it is enough that each is still there, or still gone.
local function same_pages()
  local first, last = section()
  for at = first, last, 2 do
    if redis.call('HEXISTS', ledger, ARGV[at]) ~= tonumber(ARGV[at + 1]) then return false end
  end
  return true
end

-- The caller's index must be of this server's past, and none of its ids may be in a page that it has not seen.
local function index_holds()
  if indexed ~= '0' and #redis.call('XRANGE', commits, indexed, indexed) == 0 then return false end
  local unseen = redis.call('ZRANGEBYSCORE', pages, '(' .. indexed, '+inf', 'LIMIT', 0, MOST_UNSEEN)
  if #unseen == 0 then return true end
  if #unseen == MOST_UNSEEN then return false end
  local theirs = {}
  for _, listed in ipairs(unseen) do
    for at = NUMBER_DIGITS + 1, #listed, 8 do theirs[listed:sub(at, at + 7)] = true end
  end
  for at = 1, #hashes, 8 do
    if theirs[hashes:sub(at, at + 7)] then return false end
  end
  return true
end

-- Two sections: the pages to drop, and (hashes, page) pairs to write. Returns the last number given out.
local function replace_pages(number)
  local first, last = section()
  local first_new, last_new = section()
  if last < first and last_new < first_new then return number end
  for at = first, last do
    redis.call('HDEL', ledger, ARGV[at])
    redis.call('ZREMRANGEBYSCORE', pages, ARGV[at], ARGV[at])
  end
  for at = first_new, last_new, 2 do
    number = string.format('%d', number + 1)
    redis.call('HSET', ledger, number, ARGV[at + 1])
    redis.call('ZADD', pages, number, number .. ARGV[at])
  end
  redis.call('XADD', commits, 'MAXLEN', '~', KEPT_COMMITS, number, '', '')
  redis.call('HSET', meta, 'stamp', number, 'paged', number)
  if last >= first then redis.call('HSET', meta, 'moved', number) end
  return number
end

local stamp, fence, version = unpack(redis.call('HMGET', meta, 'stamp', 'fence', 'version'))
if fence ~= read_fence then return nil end
local untouched = stamp == read_stamp
if not (unchanged(offsets, untouched) and unchanged(copies, untouched) and same_pages()) then return nil end
if hashes ~= '' and not index_holds() then return nil end

-- Stamps come from the clock, so that none repeats even if Redis goes back in time.
local clock = redis.call('TIME')
stamp = string.format('%d', math.max(tonumber(stamp) + 1, clock[1] * 1e6 + clock[2]))
redis.call('HSET', meta, 'stamp', stamp) -- a full Redis refuses this first write, and no later one

cursor = FIRST_SECTION
write(offsets)
write(copies)
section()
stamp = replace_pages(stamp)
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

if delta == '' then return stamp end
redis.call('XADD', journal, stamp, 'after', version, 'delta', delta)
redis.call('HINCRBY', meta, 'journal_bytes', #delta + ENTRY_COST)
redis.call('HSET', meta, 'version', stamp)
return stamp

-- Changes claims, counts and offsets together, or nothing if what the caller read has changed.
-- The caller has just stored its new pages, in the same MULTI: Lua would copy and hash every byte of them.
-- KEYS: meta, offsets, ledger, hashes, pages, commits, copies, waiting, classes, spellings, quality, history, journal
-- ARGV: the fence that the caller read, the encoded delta (or ''), the last commit that its index knows,
--       the hashes of the ids that it read, then sections, each led by its length, in the order taken below.
-- Returns 1, or 0 for a conflict.
local meta, offsets, ledger, hashes, pages, commits, copies, waiting, classes, spellings, quality, history, journal =
  unpack(KEYS)
local read_fence, delta, indexed, read_ids = unpack(ARGV, 1, 4)
local CHUNK = 2000 -- unpack fails at 8,000 values
local ENTRY_COST = 4096 -- the fixed cost of replaying a journal entry, as bytes of delta
local MOST_UNSEEN = 500 -- new pages to search for the caller's ids; with more, the commit is refused
local KEPT_COMMITS = 50000 -- an index that has missed more is loaded again

local cursor = 5
local function section()
  local first = cursor + 1
  cursor = first + tonumber(ARGV[cursor])
  return { first = first, last = cursor - 1 }
end

local function is_empty(part) return part.last < part.first end

local function call_with(command, key, part)
  for at = part.first, part.last, CHUNK do
    redis.call(command, key, unpack(ARGV, at, math.min(at + CHUNK - 1, part.last)))
  end
end

local function increment(key, part)
  for at = part.first, part.last, 2 do redis.call('HINCRBY', key, ARGV[at], ARGV[at + 1]) end
end

-- `read` and `new` hold (field, value) pairs. A field that is new but was not read must be absent.
local function unchanged(key, read, new)
  local expected = {}
  for at = read.first, read.last, 2 do
    if redis.call('HGET', key, ARGV[at]) ~= ARGV[at + 1] then return false end
    expected[ARGV[at]] = true
  end
  for at = new.first, new.last, 2 do
    if not expected[ARGV[at]] and redis.call('HEXISTS', key, ARGV[at]) == 1 then return false end
  end
  return true
end

-- (name, 1 or 0) pairs. A page never changes, so it is enough that each is still there, or still gone.
local function same_pages(read)
  for at = read.first, read.last, 2 do
    if redis.call('HEXISTS', ledger, ARGV[at]) ~= tonumber(ARGV[at + 1]) then return false end
  end
  return true
end

-- This server must know the last commit that the caller's index saw, and no later page may hold one of its ids.
local function index_holds()
  if indexed ~= '0' and #redis.call('XRANGE', commits, indexed, indexed) == 0 then return false end
  local unseen = redis.call('ZRANGEBYSCORE', pages, '(' .. indexed, '+inf', 'LIMIT', 0, MOST_UNSEEN)
  if #unseen == 0 or #unseen == MOST_UNSEEN then return #unseen == 0 end
  local theirs = {}
  for _, ids in ipairs(redis.call('HMGET', hashes, unpack(unseen))) do
    for at = 1, #ids, 8 do theirs[ids:sub(at, at + 7)] = true end
  end
  for at = 1, #read_ids, 8 do
    if theirs[read_ids:sub(at, at + 7)] then return false end
  end
  return true
end

local offsets_read, new_offsets = section(), section()
local copies_read, new_copies, spent_copies = section(), section(), section()
local pages_read, new_pages, replaced_pages = section(), section(), section()
local now_waiting, done_waiting = section(), section()
local class_changes, tallies, tested = section(), section(), section()

local function commit()
  local stamp, fence, version = unpack(redis.call('HMGET', meta, 'stamp', 'fence', 'version'))
  if not (
    fence == read_fence
    and unchanged(offsets, offsets_read, new_offsets)
    and unchanged(copies, copies_read, new_copies)
    and same_pages(pages_read)
    and (read_ids == '' or index_holds())
  ) then return 0 end

  -- Stamps come from the clock, so that none repeats even if Redis loses writes. Each new page takes one.
  local clock = redis.call('TIME')
  local first_stamp = math.max(tonumber(stamp) + 1, clock[1] * 1e6 + clock[2])
  stamp = string.format('%d', first_stamp + math.max(new_pages.last - new_pages.first, 0))
  redis.call('HSET', meta, 'stamp', stamp) -- a full Redis refuses this first write, and no later one

  call_with('HSET', offsets, new_offsets)
  call_with('HSET', copies, new_copies)
  call_with('HDEL', copies, spent_copies)
  call_with('ZADD', waiting, now_waiting)
  call_with('ZREM', waiting, done_waiting)

  call_with('HDEL', ledger, replaced_pages)
  call_with('HDEL', hashes, replaced_pages)
  call_with('ZREM', pages, replaced_pages)
  for at = new_pages.first, new_pages.last do
    redis.call('ZADD', pages, string.format('%d', first_stamp + at - new_pages.first), ARGV[at])
  end
  if not (is_empty(new_pages) and is_empty(replaced_pages)) then
    redis.call('XADD', commits, 'MAXLEN', '~', KEPT_COMMITS, stamp, '', '')
    redis.call('HSET', meta, 'paged', stamp)
  end

  for at = class_changes.first, class_changes.last, 3 do
    local class, spelling, change = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    if redis.call('HINCRBY', classes, class, change) == 0 then
      redis.call('HDEL', classes, class)
      redis.call('HDEL', spellings, class)
    else
      redis.call('HSETNX', spellings, class, spelling)
    end
  end

  increment(meta, tallies)
  increment(quality, tested)
  if not is_empty(tested) then
    -- Add a point of history whenever the scored documents have grown by 5%, and at least hourly.
    local sums = redis.call('HMGET', quality, 'documents', 'correct', 'loss')
    local previous = cjson.decode(redis.call('LINDEX', history, -1) or '[0, 0]')
    if sums[1] and (tonumber(sums[1]) >= previous[2] * 1.05 + 10 or clock[1] - previous[1] >= 3600) then
      redis.call('RPUSH', history, string.format('[%s,%s,%s,%s]', clock[1], sums[1], sums[2] or 0, sums[3] or 0))
      redis.call('LTRIM', history, -1000, -1)
    end
  end

  if delta ~= '' then
    redis.call('XADD', journal, stamp, 'after', version, 'delta', delta)
    redis.call('HINCRBY', meta, 'journal_bytes', #delta + ENTRY_COST)
    redis.call('HSET', meta, 'version', stamp)
  end
  return 1
end

local finished, outcome = pcall(commit)
if outcome ~= 1 then -- delete the caller's pages: unlisted, they would hold text that no erasure finds
  for at = new_pages.first, new_pages.last do
    if not redis.call('ZSCORE', pages, ARGV[at]) then
      redis.call('HDEL', ledger, ARGV[at])
      redis.call('HDEL', hashes, ARGV[at])
    end
  end
end
return finished and outcome or redis.error_reply(outcome.err or outcome)

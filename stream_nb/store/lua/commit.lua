-- Changes claims, counts and offsets together, or nothing if what the caller read has changed.
-- The caller has just stored its new pages, in the same MULTI: Lua would copy and hash every byte of them.
-- KEYS: meta, offsets, ledger, hashes, pages, commits, copies, waiting, classes, spellings, quality, history, journal,
--       recent
-- ARGV: the fence that the caller read, the encoded delta (or '') and its checksum, the last commit that its index
--       knows, the hashes of the ids that it read, the stamp at which it read the copies, then sections, each led
--       by its length, in the order taken below.
-- Returns 1, or 0 for a conflict.
local meta, offsets, ledger, hashes, pages, commits, copies, waiting, classes, spellings, quality, history, journal =
  unpack(KEYS)
local recent = KEYS[14]
local read_fence, delta, delta_check, indexed, read_ids, copies_stamp = unpack(ARGV, 1, 6)
local CHUNK = 2000 -- unpack fails at 8,000 values
local ENTRY_COST = 4096 -- the fixed cost of replaying a journal entry, as bytes of delta
local MOST_UNSEEN = 500 -- new pages to search for the caller's ids; with more, the commit is refused
local KEPT_COMMITS = 50000 -- an index that has missed more is loaded again
local RECENT_STEP, RECENT_POINTS = 50, 240 -- every two points span a step of labels, so 6,000 labels are covered

local MODULUS = 2 ^ 31 - 1 -- of the seal's checksums

local cursor = 7
local function section()
  local first = cursor + 1
  cursor = first + tonumber(ARGV[cursor])
  return { first = first, last = cursor - 1 }
end

local function is_empty(part) return part.last < part.first end

local function call_with(command, key, part)
  local affected = 0
  for at = part.first, part.last, CHUNK do
    affected = affected + redis.call(command, key, unpack(ARGV, at, math.min(at + CHUNK - 1, part.last)))
  end
  return affected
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
local checksum_changes = section()

-- The seal (see seal.py) takes only this commit's changes, so that it never comes to agree with a damaged key.
local function update_seal(stored, old_stamp, new_stamp, copies_added, waiting_added)
  local parsed, seal = pcall(cjson.decode, stored)
  if not (parsed and type(seal) == 'table' and seal[1] == tonumber(old_stamp)) then return end
  seal[1], seal[2], seal[3] = new_stamp, seal[2] + copies_added, seal[3] + waiting_added
  for at = checksum_changes.first, checksum_changes.last do
    local place = 4 + at - checksum_changes.first
    seal[place] = (seal[place] + ARGV[at]) % MODULUS
  end
  redis.call('HSET', meta, 'seal', string.format('[%s,%d,%d,%d,%d,%d,%d,%d]', unpack(seal)))
end

-- `recent` has the quality totals after each of the latest commits. Small commits share a point.
local function note_recent(point, documents)
  local before_last = redis.call('LINDEX', recent, -2)
  if before_last and documents - cjson.decode(before_last)[2] < RECENT_STEP then redis.call('RPOP', recent) end
  redis.call('RPUSH', recent, point)
  redis.call('LTRIM', recent, -RECENT_POINTS, -1)
end

local suspect -- the key to report as damaged if an error leaves the commit half done

local function commit()
  local old_stamp, fence, version, seal, damaged =
    unpack(redis.call('HMGET', meta, 'stamp', 'fence', 'version', 'seal', 'damaged'))
  if not (
    fence == read_fence
    and not damaged
    and unchanged(offsets, offsets_read, new_offsets)
    and (old_stamp == copies_stamp or unchanged(copies, copies_read, new_copies))
    and same_pages(pages_read)
    and (read_ids == '' or index_holds())
  ) then return 0 end

  -- Stamps come from the clock, so that none repeats even if Redis loses writes. Each new page takes one.
  local clock = redis.call('TIME')
  local first_stamp = math.max(tonumber(old_stamp) + 1, clock[1] * 1e6 + clock[2])
  local stamp = string.format('%d', first_stamp + math.max(new_pages.last - new_pages.first, 0))
  redis.call('HSET', meta, 'stamp', stamp) -- a full Redis refuses this first write, and no later one

  suspect = ledger
  call_with('HSET', offsets, new_offsets)
  local copies_added = call_with('HSET', copies, new_copies) - call_with('HDEL', copies, spent_copies)
  local waiting_added = call_with('ZADD', waiting, now_waiting) - call_with('ZREM', waiting, done_waiting)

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

  increment(meta, tallies)
  update_seal(seal, old_stamp, stamp, copies_added, waiting_added)

  suspect = classes
  for at = class_changes.first, class_changes.last, 3 do
    local class, spelling, change = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    if redis.call('HINCRBY', classes, class, change) == 0 then
      redis.call('HDEL', classes, class)
      redis.call('HDEL', spellings, class)
    else
      redis.call('HSETNX', spellings, class, spelling)
    end
  end

  suspect = quality
  increment(quality, tested)
  if not is_empty(tested) then
    suspect = history
    local sums = redis.call('HMGET', quality, 'documents', 'correct', 'loss')
    local documents = tonumber(sums[1] or 0)
    local point = string.format('[%s,%d,%s,%s]', clock[1], documents, sums[2] or 0, sums[3] or 0)
    -- Add a point of history whenever the scored documents have grown by 5%, and at least hourly.
    local previous = cjson.decode(redis.call('LINDEX', history, -1) or '[0, 0]')
    if documents > 0 and (documents >= previous[2] * 1.05 + 10 or clock[1] - previous[1] >= 3600) then
      redis.call('RPUSH', history, point)
      redis.call('LTRIM', history, -1000, -1)
    end
    if not pcall(note_recent, point, documents) then redis.call('DEL', recent) end -- damaged, and soon filled again
  end

  if delta ~= '' then
    suspect = journal
    redis.call('XADD', journal, stamp, 'after', version, 'delta', delta, 'check', delta_check)
    redis.call('HINCRBY', meta, 'journal_bytes', #delta + ENTRY_COST)
    redis.call('HSET', meta, 'version', stamp)
  end
  return 1
end

local finished, outcome = pcall(commit)
if suspect and not finished then redis.call('HSET', meta, 'damaged', suspect .. ' a commit failed on it') end
if outcome ~= 1 then -- delete the caller's pages: unlisted, they would hold text that no erasure finds
  for at = new_pages.first, new_pages.last do
    if not redis.call('ZSCORE', pages, ARGV[at]) then
      redis.call('HDEL', ledger, ARGV[at])
      redis.call('HDEL', hashes, ARGV[at])
    end
  end
end
return finished and outcome or redis.error_reply(outcome.err or outcome)

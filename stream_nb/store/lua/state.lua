-- Reads a build's state in one step, with what the caller needs to notice damage.
-- KEYS: all of the build's, in the order of `Keys`, then the model's head.
-- ARGV: the build's id, then the positions in KEYS of the hashes to return.
-- Returns whether the head names the build; each key's size, or -1 if it has the wrong type; the number of late labels
-- not yet searched for, of pages under a valid stamp, and the last commit's stamp; then the hashes.
local meta, pages, commits, waiting, head = KEYS[1], KEYS[5], KEYS[6], KEYS[8], KEYS[#KEYS]
local SIZE_COMMANDS = {
  'HLEN', 'HLEN', 'HLEN', 'HLEN', 'ZCARD', 'XLEN', 'HLEN', 'ZCARD', 'HLEN', 'HLEN', 'HLEN', 'LLEN', 'XLEN', 'LLEN',
}

local function read(fallback, ...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if reply.err:find('WRONGTYPE') or reply.err:find('not a float') then return fallback end
  error(reply)
end

local sizes = {}
for at, command in ipairs(SIZE_COMMANDS) do sizes[at] = read(-1, command, KEYS[at]) end
local live, next = unpack(read({}, 'HMGET', head, 'live', 'next'))
local last_commit = read({}, 'XREVRANGE', commits, '+', '-', 'COUNT', 1)[1]
local reply = {
  (live == ARGV[1] or next == ARGV[1]) and 1 or 0,
  sizes,
  read(0, 'ZCOUNT', waiting, 0, 0),
  read(0, 'ZCOUNT', pages, '(0', read('0', 'HGET', meta, 'paged') or '0'),
  last_commit and last_commit[1] or '0-0',
}
for at = 2, #ARGV do reply[#reply + 1] = read({}, 'HGETALL', KEYS[tonumber(ARGV[at])]) end
return reply

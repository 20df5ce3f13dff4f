-- Lists the pages that the caller's index does not have yet, oldest first.
-- KEYS: meta, pages, hashes, commits
-- ARGV: the last commit that the index knows, the stamp of the last page that it has, how many pages to list.
-- Returns the last commit, the number of ids, how far the list reaches, the pages' names, and the hashes of their ids;
-- or nil if Redis has no record of the index's commit.
local meta, pages, hashes, commits = unpack(KEYS)
if ARGV[1] ~= '0' and #redis.call('XRANGE', commits, ARGV[1], ARGV[1]) == 0 then return nil end
local paged, ids = unpack(redis.call('HMGET', meta, 'paged', 'ids'))
local names = redis.call('ZRANGEBYSCORE', pages, '(' .. ARGV[2], '+inf', 'LIMIT', 0, ARGV[3])
local reached = #names == tonumber(ARGV[3]) and redis.call('ZSCORE', pages, names[#names]) or paged
local listed = #names > 0 and redis.call('HMGET', hashes, unpack(names)) or {}
return { tonumber(paged or 0), tonumber(ids or 0), tonumber(reached or 0), names, listed }

-- Lists the pages that an index has yet to learn of.
-- KEYS: meta, pages, commits.  ARGV: the last commit that the index knows, the last page that it has, how many to list.
-- Returns the last commit, the number of ids, and the pages; or nil if Redis has no record of the index's commit.
local meta, pages, commits = unpack(KEYS)
if ARGV[1] ~= '0' and #redis.call('XRANGE', commits, ARGV[1], ARGV[1]) == 0 then return nil end
local paged, ids = unpack(redis.call('HMGET', meta, 'paged', 'ids'))
return { paged or 0, tonumber(ids or 0), redis.call('ZRANGEBYSCORE', pages, '(' .. ARGV[2], '+inf', 'LIMIT', 0, ARGV[3]) }

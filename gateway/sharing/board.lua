-- Stores one replica's report on a server, and returns the other replicas'. order.py decides whose turn it is; this
-- only refuses a report that claims places which are no longer free, and adds up what tenants were served.
--
-- KEYS[1] holds the reports by process, and the clock. KEYS[2] holds the tenants' counts.
local process, report = ARGV[1], ARGV[2]
local clock, room, counts = unpack(cjson.decode(ARGV[3]))
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local PRESUMED_DEAD, KEPT, MAX_COUNTS = 15, 3600, 1000

local others, accepted = {}, true
local stored = redis.call('HGETALL', KEYS[1])
for i = 1, #stored, 2 do
  local name, value = stored[i], stored[i + 1]
  if name == 'clock' then
    clock = math.max(clock, (cmsgpack.unpack(value)))
  elseif name ~= process then
    local at, theirs = cmsgpack.unpack(value)
    if now - at >= PRESUMED_DEAD then
      redis.call('HDEL', KEYS[1], name)
    else
      others[#others + 1] = { now - at, theirs }
      if next(room) then
        for target, held in pairs(cjson.decode(theirs).held) do
          if room[target] then
            room[target] = room[target] - held
            accepted = accepted and room[target] >= 0
          end
        end
      end
    end
  end
end
if accepted then redis.call('HSET', KEYS[1], process, cmsgpack.pack(now, report)) end
redis.call('HSET', KEYS[1], 'clock', cmsgpack.pack(clock))

-- A tenant that is behind the clock is brought up to it when it returns, so its count need not be kept.
if redis.call('ZCARD', KEYS[2]) > MAX_COUNTS then redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', clock) end
local served = {}
for i, count in ipairs(counts) do
  local tenant, known, added, floor = unpack(count)
  local before = tonumber(redis.call('ZSCORE', KEYS[2], tenant))
  served[i] = before and math.max(before + added, floor) or known
  if served[i] ~= before then redis.call('ZADD', KEYS[2], served[i], tenant) end
end
redis.call('EXPIRE', KEYS[1], KEPT)
redis.call('EXPIRE', KEYS[2], KEPT)
return cmsgpack.pack({ accepted, now, clock, served, others })

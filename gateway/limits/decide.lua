-- Settles finished requests and decides waiting ones, for one replica, atomically. The rules are those of meter.py.
--
-- KEYS[1] holds each running replica's last heartbeat, and the other keys are meters. A replica always states all the
-- slots and money it holds, never a difference, so a lost reply or a wiped Redis leaves nothing held for ever.
local process, month, given, asks = unpack(cjson.decode(ARGV[1]))
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local PRESUMED_DEAD, KEPT = 15, 40 * 86400

local is_new = redis.call('ZADD', KEYS[1], now, process)
if is_new == 1 then redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - KEPT) end

local running = {}
local function is_running(other)
  if running[other] == nil then
    running[other] = now - (tonumber(redis.call('ZSCORE', KEYS[1], other)) or 0) < PRESUMED_DEAD
  end
  return running[other]
end

local function load(key, rpm, tpm, concurrency, budget, slots, reserved, tokens, spend, spent_at_least)
  local meter = {
    rpm = rpm, tpm = tpm, concurrency = concurrency, budget = budget,
    slots = slots, reserved = reserved, other_slots = 0, other_reserved = 0,
    requests = 0, tokens = 0, at = now, month = month, spent = 0,
  }
  local stored = redis.call('HGETALL', key)
  for i = 1, #stored, 2 do
    local name, value = stored[i], stored[i + 1]
    if name == 'levels' then
      meter.requests, meter.tokens, meter.at, meter.month, meter.spent = cmsgpack.unpack(value)
    elseif name ~= process then
      if is_running(name) then
        local its_slots, its_reserved = cmsgpack.unpack(value)
        meter.other_slots = meter.other_slots + its_slots
        meter.other_reserved = meter.other_reserved + its_reserved
      else
        redis.call('HDEL', key, name)
      end
    end
  end
  meter.is_new = #stored == 0 or meter.month < month
  local minutes = math.max(now - meter.at, 0) / 60
  meter.requests = rpm > 0 and math.max(meter.requests - minutes * rpm, 0) or 0
  meter.tokens = tpm > 0 and math.max(math.max(meter.tokens - minutes * tpm, 0) + tokens, 0) or 0
  if meter.month < month then meter.month, meter.spent = month, 0 end
  meter.spent = meter.spent + spend
  -- A replica whose clock is still in last month must not carry that month's total over.
  if meter.month == month then meter.spent = math.max(meter.spent, spent_at_least) end
  return meter
end

-- A limit of -1 is none.
local function exceeded_limit(meter, requests, tokens)
  if meter.budget >= 0 and meter.spent + meter.reserved + meter.other_reserved >= meter.budget then return 'budget' end
  if meter.rpm >= 0 and meter.requests + requests > meter.rpm then return 'rpm' end
  if meter.tpm >= 0 and meter.tokens + math.min(tokens, math.max(meter.tpm, 1)) > meter.tpm then return 'tpm' end
  if meter.concurrency >= 0 and meter.slots + meter.other_slots + requests > meter.concurrency then
    return 'concurrency'
  end
end

local meters = {}
for i, figures in ipairs(given) do meters[i] = load(KEYS[i + 1], unpack(figures)) end

local refusals = {}
for position, ask in ipairs(asks) do
  local indexes, requests, tokens, cost = unpack(ask)
  local reason
  for which, index in ipairs(indexes) do
    reason = exceeded_limit(meters[index], requests, tokens)
    if reason then
      refusals[#refusals + 1] = { position - 1, which - 1, reason }
      break
    end
  end
  if not reason then
    for _, index in ipairs(indexes) do
      local meter = meters[index]
      meter.requests, meter.tokens = meter.requests + requests, meter.tokens + tokens
      meter.slots, meter.reserved = meter.slots + requests, meter.reserved + cost
    end
  end
end

local levels = {}
for i, meter in ipairs(meters) do
  local key = KEYS[i + 1]
  redis.call('HSET', key,
    'levels', cmsgpack.pack(meter.requests, meter.tokens, now, meter.month, meter.spent),
    process, cmsgpack.pack(meter.slots, meter.reserved))
  if meter.is_new then redis.call('EXPIRE', key, KEPT) end
  levels[i] = { meter.requests, meter.tokens, meter.spent, meter.slots + meter.other_slots }
end
return cmsgpack.pack({ is_new, refusals, levels, now })

-- What every script has: its input, Redis's clock, and ways to write a key with its lifetime.
-- ARGV[1] is the input as JSON. Later arguments are payloads, stored without being parsed.
local input = cjson.decode(ARGV[1])
local encode, decode = cjson.encode, cjson.decode
local clock = redis.call('TIME')
-- The time in ticks of 0.1 ms, which is all that cjson's 14 digits can carry. It is text, as are other numbers that
-- every call passes to Redis, because turning a number into text costs as much as a small command.
local stamp = clock[1] .. string.sub('00000' .. clock[2], -6, -3)
local TICKS = 1e4
local now = stamp / TICKS
local SHARED_LIFETIME, RENEWED_BELOW = '2592000', 29 * 86400 -- 30 days, renewed once a day
-- These are acted on once, when the script ends: see frame.lua.
local task_events, logged_events, counts, chores, written_shared, written_for = {}, {}, {}, {}, {}, {}

-- Only the first chore for each `subject` is kept.
local function at_end(subject, chore)
  if not chores[subject] then chores[subject], chores[#chores + 1] = true, chore end
end

-- It skips the script's end, so it must come before any `write` or `write_shared`.
local function fail(kind, message)
  -- Redis 6.2 cannot raise a table, so this is text. Redis 8 would put a line break on the wire, so it is one line.
  error('REPRIEVE ' .. kind .. ' ' .. string.gsub(message, '[%z\1-\31]', ' '), 0)
end

local stored_format = tonumber(redis.call('GET', key.format)) or FORMAT

local function parse(json) return json and decode(json) or nil end

-- A moment as a score. Redis compares whole numbers in a sorted set many times faster than fractions.
local function ticks(moment) return moment == now and stamp or string.format('%d', math.ceil(moment * TICKS)) end

local function least(a, b)
  if a and b then return math.min(a, b) end
  return a or b
end

local function read_hash(name)
  local flat, fields = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

-- Writes to a key that belongs to no one run.
local function write_shared(command, name, ...)
  written_shared[name] = true
  return redis.call(command, name, ...)
end

local function write(run, command, name, ...)
  written_for[name] = run
  return redis.call(command, name, ...)
end

-- A client repeats a request whose answer was lost. Its nonce tells the repeat from a new request.
local function done_before(nonce) return redis.call('GETEX', key.once(nonce), 'EX', 120) end
local function mark_done(nonce, answer) redis.call('SET', key.once(nonce), answer or 1, 'EX', 120) end

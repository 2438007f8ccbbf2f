-- What a finished call teaches about its latency, its longest silence and its longest loop.
local MOST_LATENCY_KEYS, KEPT_SAMPLES = 20000, 21

local function as_sample(seconds) return string.format('%.4f', seconds) end

local function add_sample(name, sample)
  local length = redis.call('RPUSH', key.latency(name), sample)
  -- The upkeep is done on every tenth sample of a busy key.
  if length > 10 and length % 10 ~= 0 then return end
  write_shared('LTRIM', key.latency(name), -KEPT_SAMPLES, -1)
  if write_shared('ZADD', key.latency_index, now, name) == 1 and redis.call('ZCARD', key.latency_index) > MOST_LATENCY_KEYS then
    local stalest = redis.call('ZPOPMIN', key.latency_index)[1]
    redis.call('DEL', key.latency(stalest))
  end
end

-- Most keys are never silent and never loop, so each such record starts with the first that does.
local function add_stretch(name, seconds)
  local is_known = seconds > 0 or redis.call('EXISTS', key.latency(name)) == 1
  if is_known then add_sample(name, as_sample(seconds)) end
  return is_known
end

local function learn_latency(run, call, seconds, silence, loop)
  -- A failing test suite is a real sample. A command that failed before it got going is not.
  local did_its_work = call.status == 'succeeded' or
    (call.status == 'failed' and seconds >= (call.usual and call.usual / 2 or 1))
  if not did_its_work then return end
  -- A tenant learns apart, so that its calls cannot move another's limits. latency.py reads the same names.
  local tool = run.tenant and '@' .. run.tenant .. '/' .. call.tool or call.tool
  local sample = as_sample(seconds)
  add_sample(tool, sample)
  if call.key then add_sample(tool .. '|' .. call.key, sample) end
  local name = tool .. '|' .. (call.key or '')
  add_sample(name .. '|' .. run.place, sample)
  if not call.early then return end
  for series, longest in pairs({['|silence'] = silence, ['|loop'] = loop}) do
    if add_stretch(name .. series, longest) then add_stretch(name .. '|' .. run.place .. series, longest) end
  end
end

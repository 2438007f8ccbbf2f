-- Whether a call that is being stopped had hung, or was only slow.
local LONG_SILENCE = 30

-- A watcher that has printed the awaited text has nothing to do until a file changes. job_state.py has the same rule.
local function is_watching(call, waiting)
  local where = waiting.where
  if where and (where.test or string.find(where.frame, ' in test', 1, true)) then return false end
  return call.printed and not waiting.detail and (waiting.kind == 'other' or waiting.kind == 'polling')
end

-- A server, a watcher, or a session that has answered its input, has nothing to do and is meant to wait.
local function is_at_rest(call, waiting)
  return waiting ~= nil and (waiting.kind == 'listening' or waiting.kind == 'input' and call.inputs ~= nil or
    is_watching(call, waiting))
end

-- Slow work can look like a loop, so one is no sign of a hang.
local function is_loop(waiting) return waiting ~= nil and (waiting.kind == 'spinning' or waiting.kind == 'polling') end

local function is_blocked(call) return call.waiting ~= nil and call.waiting.kind ~= 'timer' and not is_loop(call.waiting) end

-- The worker's `report` is the better witness: it counts a silent download as work, and a progress meter as none.
local function has_stopped_working(call, report)
  local needed = math.min((report.ran or now - call.started) / 2, LONG_SILENCE, (call.idle or math.huge) / 2)
  if report.quiet then return report.quiet >= needed end
  return is_blocked(call) or quiet_for(call) >= needed
end

-- A call hangs if its caller has stopped waiting and it has done no work for much of its life.
local function is_hanging(call, report)
  report = report or {}
  if call.status ~= 'running' or call.promoted_by == 'request' then return false end
  local waiting = report.waiting or call.waiting
  if now < call.soft_at - 0.05 and (not call.promoted_by or is_loop(waiting)) then return false end
  return has_stopped_working(call, report) and not is_at_rest(call, waiting) and now - call.started > 2 * (call.usual or 0)
end

-- Which of the call's own limits a clock stands for, if any, and whether its caller chose that limit.
local function limit_behind(call, clock_name)
  local kind = string.match(clock_name or '', '^(%a+):')
  if kind == 'idle' then return 'idle', call.own_idle end
  if kind ~= 'tool' then return nil end
  if killing_clock(call) and call.soft_at < (call.hard_at or math.huge) then return 'soft', call.own_soft end
  return 'hard', call.own_hard
end

-- What a running call was doing as it was stopped: the Stop of the report's history.py.
local function describe_stop(call, ending, report)
  local limit, by_caller = limit_behind(call, ending.clock)
  local waiting, working = report.waiting or call.waiting, not has_stopped_working(call, report)
  local hung = ending.hang
  if limit then
    hung = not (working or is_at_rest(call, waiting) or call.promoted_by == 'request' and limit ~= 'idle')
  elseif hung == nil then
    -- Anything may be cancelled, at any time, so that takes more proof.
    hung = is_hanging(call, report) and (is_blocked(call) or not waiting and quiet_for(call) >= LONG_SILENCE)
  end
  waiting = (not working or is_loop(waiting)) and waiting or {}
  return {
    id = call.id, state = hung and 'hung' or working and 'working' or 'waiting', limit = limit, by_caller = by_caller,
    idle = quiet_for(call), kind = waiting.kind, process = waiting.process,
    detail = waiting.kind ~= 'input' and waiting.detail or nil, -- A prompt is output, which the history never holds.
  }
end

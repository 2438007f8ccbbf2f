-- Fits a call's limits inside its step and its run.

-- This is the one place that chooses between killing and promoting. A call is killed at its soft limit if that is
-- its own limit with on_soft = kill, or the end of its run's time. A caller that stops waiting sooner, by
-- `max_soft` or at its step's deadline, only promotes it, and a limit that was to kill becomes the hard limit.
local function fit_limits(call, run, max_soft, background)
  local planned, own_soft = call.soft, call.own_soft
  local function cut_soft(seconds, clock_name)
    call.soft, call.soft_clock, call.own_soft = math.max(0, seconds), clock_name, true
  end
  if max_soft and max_soft < call.soft then
    cut_soft(max_soft)
    call.reason = call.reason .. '; soft cut to max_soft'
  end
  local step_left = run.step and run.step.deadline and run.step.deadline - now
  if step_left and step_left < call.soft then cut_soft(step_left, 'step_deadline') end
  if call.on_soft == 'kill' and call.soft < planned then
    call.on_soft = nil
    if not background and planned < (call.hard or math.huge) then
      call.hard, call.own_hard, call.reason = planned, own_soft, call.reason .. '; hard cut to the limit that kills'
      call.default_hard = nil
    end
  end

  local run_left = run.deadline and math.max(0, run.deadline - now)
  if run_left and run_left <= call.soft then cut_soft(run_left, 'run_wall_clock') end
  if call.soft_clock then call.reason = call.reason .. '; soft cut to fit ' .. call.soft_clock end
  if run_left and run_left <= (call.hard or math.huge) then
    call.open_ended = not call.hard or nil
    call.hard, call.reason = run_left, call.reason .. '; hard cut to fit run_wall_clock'
  end
  call.soft_at, call.start_by = now + call.soft, least(now + run.rules.max_queue, run.deadline)
end

-- A server may run until its run's time ends, unless its call or tool states a hard limit. clocks.py does the same.
local function lift_default_hard_limit(call, run)
  if not call.default_hard or not call.hard or call.open_ended then return end
  call.hard_at, call.hard, call.open_ended = run.deadline, run.deadline and run.deadline - call.started, run.deadline and true
  call.reason = call.reason .. '; hard lifted, as it is a server'
end

-- Reads that choice back: the clock that kills the call at its soft limit, or nil if it is promoted there.
local function killing_clock(call)
  if call.promoted_by or call.promotion_asked then return nil end
  if call.on_soft == 'kill' or call.soft_clock == 'run_wall_clock' then return call.soft_clock or 'tool:' .. call.tool end
end

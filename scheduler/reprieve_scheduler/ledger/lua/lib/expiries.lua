-- Describes the moment at which a clock fires.
local MOST_IN_FLIGHT = 10

local function expiry_of(run, clock_name, call)
  local have, in_flight = remaining(run), {}
  for _, id in ipairs(redis.call('SRANDMEMBER', key.unfinished(run.id), MOST_IN_FLIGHT)) do
    local other = call and call.id == id and call or load_call(id)
    in_flight[#in_flight + 1] = other and {
      id = id, tool = other.tool, key = other.key, elapsed_s = now - (other.started or other.submitted),
      usual_s = other.usual, quiet_s = quiet_for(other),
    }
  end
  return {
    clock = clock_name, tool = call and call.tool, in_flight = in_flight,
    step = call and call.step or (run.steps > 0 and run.steps or nil),
    remaining = {
      run = have.seconds, steps = have.steps, tokens = have.tokens,
      step = run.step and left(run.step.deadline, now), call = call and left(call.hard_at, now),
    },
  }
end

-- Redis serves nobody else while a script runs. So a script whose work grows with its data counts its cost, stops when
-- it is over budget, and leaves the rest to a later one. Redis 7.2 and later stop the clock inside a script, so the unit
-- is an estimate: about a microsecond.
local BUDGET, BYTES_PER_UNIT = 8000, 200
local effort = 0

local function add_cost(units, bytes) effort = effort + units + (bytes or 0) / BYTES_PER_UNIT end
local function over_budget() return effort >= BUDGET end

-- Answers the effort spent on the last.
local function renew_budget()
  local spent = effort
  effort = 0
  return spent
end

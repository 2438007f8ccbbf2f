-- Redis serves nobody else while a script runs. So a script whose work grows with its data counts that work, stops
-- when it has had its share, and leaves the rest to a later one. Redis 7.2 and later stop the clock inside a script,
-- so the unit is an estimate: about a microsecond.
local SHARE, BYTES_PER_UNIT = 8000, 200
local effort = 0

local function exert(units, bytes) effort = effort + units + (bytes or 0) / BYTES_PER_UNIT end
local function has_had_its_share() return effort >= SHARE end

-- Answers the effort spent on the last.
local function begin_another_share()
  local spent = effort
  effort = 0
  return spent
end

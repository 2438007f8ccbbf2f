-- Redis serves nobody else while a script runs. So a script whose work grows with its data counts its cost, stops when
-- it is over budget, and leaves the rest to a later one. Redis 7.2 and later stop the clock inside a script, so the unit
-- is an estimate: about a microsecond.
local BUDGET, BYTES_PER_UNIT = 8000, 200
local effort = 0

local function add_cost(units, bytes) effort = effort + units + (bytes or 0) / BYTES_PER_UNIT end
local function over_budget() return effort >= BUDGET end

-- Visits as many as fit in the budget, and at least the first. Answers the rest.
local function visit_some(ids, visit)
  local rest = {}
  for i, id in ipairs(ids) do
    if i > 1 and over_budget() then rest[#rest + 1] = id else visit(id) end
  end
  return rest
end

-- Answers the effort spent on the last.
local function renew_budget()
  local spent = effort
  effort = 0
  return spent
end

-- Reads a page of runs for an onlooker, so none is touched. Those that have expired are left out.
local found = {}
local rest = visit_some(input.ids, function(id)
  local run = load_run(id)
  if run then
    found[#found + 1] = state_of(run)
    add_cost(30, #found[#found])
  end
end)
return '{"runs":[' .. table.concat(found, ',') .. '],"rest":' .. encode(rest) .. '}'

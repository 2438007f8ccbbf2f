-- Reads a page of any runs' calls, without their results, and says whose they are. Those that have ended are left out.
-- An onlooker must not keep a run from being abandoned, so no run is touched.
local found, owners, rest = {}, {}, {}
for _, id in ipairs(input.ids) do
  if over_budget() then
    rest[#rest + 1] = id
  else
    local json = stored_call(id)
    local call, run = parse(json), load_run(run_of(id))
    if call and run and not call.finished then
      found[#found + 1] = view(call, json, 'null')
      owners[run.id] = {agent = run.agent, tenant = run.tenant}
    end
  end
end
return '{"calls":[' .. table.concat(found, ',') .. '],"owners":' .. encode(owners) .. ',"rest":' .. encode(rest) .. '}'

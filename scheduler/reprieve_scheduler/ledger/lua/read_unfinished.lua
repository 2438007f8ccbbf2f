-- Reads a page of any runs' calls, without their results, and says whose they are. Those that have ended are left out.
-- An onlooker must not keep a run from being abandoned, so no run is touched.
local found, owners = {}, {}
local rest = visit_some(input.ids, function(id)
  local json = stored_call(id)
  local call, run = parse(json), load_run(run_of(id))
  if call and run and not call.finished then
    found[#found + 1] = view(call, json, 'null')
    owners[run.id] = {agent = run.agent, tenant = run.tenant}
  end
end)
return '{"calls":[' .. table.concat(found, ',') .. '],"owners":' .. encode(owners) .. ',"rest":' .. encode(rest) .. '}'

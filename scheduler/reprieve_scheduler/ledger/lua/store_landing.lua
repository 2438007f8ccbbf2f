-- Keeps ARGV[2], a landing, for a later run to resume from. The jobs it reports count as collected.
-- Answers how many of those it got through. The rest are sent again, without the landing.
-- Writes the run's `landing` and `completions`, those jobs' fates and the run's shell.
local run = require_run(input.run)
if ARGV[2] ~= '' then write(run, 'HSET', key.store(run.id), field.landing, ARGV[2]) end
for i, id in ipairs(input.reported) do
  acknowledge(run, require_call(run, id))
  if over_budget() then return i end
end
return #input.reported

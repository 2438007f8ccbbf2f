-- Keeps ARGV[2], a landing, for a later run to resume from. The jobs it reports count as collected.
-- @include calls
-- @include journal
-- @include runs
local run = require_run(input.run)
write(run, 'HSET', key.store(run.id), field.landing, ARGV[2])
for _, id in ipairs(input.reported) do acknowledge(run, require_call(run, id)) end

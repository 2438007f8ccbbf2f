-- Gives a run the shell state of a snapshot, which is ARGV[2]. Earlier commands' changes that are still to come are dropped.
local run = load_run(input.run)
if not run then return end
local latest = {run = run.id, order = run.calls}
for _, name in ipairs(redis.call('HKEYS', key.shell(run.id))) do set_shell_field(run, latest, name, 'null') end
redis.call('DEL', key.shell(run.id))
for name, value in pairs(decode(ARGV[2])) do set_shell_field(run, latest, name, value) end

-- Opens a run, or finds the open one of the same name. ARGV[2] is its environment.
-- Reads the runs that it descends from or resumes. Writes the run, its name, environment, shell and workspace, `runs` and `history`.
local MOST_ANCESTORS = 100
local run, budget = input.run, input.budget
local existing = load_run(run.name and redis.call('GET', name_key(run)) or run.id)
if existing then
  touch(existing)
  return '{"run":' .. encode(existing) .. ',"env":' .. redis.call('HGET', key.store(existing.id), field.env) .. '}'
end

local parent = run.parent and require_run(run.parent)
if parent then require_open(parent) end
-- Every request of a run reads its ancestors.
local generations, ancestor = 0, parent
while ancestor do generations, ancestor = generations + 1, ancestor.parent and load_run(ancestor.parent) end
if generations > MOST_ANCESTORS then
  fail('misuse', 'child runs may be nested ' .. MOST_ANCESTORS .. ' deep: start this one from a run nearer the top')
end
local above = parent and remaining(parent) or {}
local env = input.inherit_env and redis.call('HGET', key.store(run.parent or run.resumes), field.env) or ARGV[2]
if parent then
  budget.step, budget.calls_per_step = budget.step or parent.budget.step, budget.calls_per_step or parent.budget.calls_per_step
  run.priority = parent.priority or run.priority
  run.expiry, run.landed = parent.landed and parent.expiry, parent.landed
end

local resumed = input.inherit_shell and load_run(run.resumes)
if resumed then run.disk, run.settled_by = head_of(resumed).disk, head_of(resumed).settled_by end
if input.owned then own_workspace(run, input.owned) end

local wall, tokens = least(budget.wall, above.seconds), least(budget.tokens, above.tokens)
run.budget, run.started, run.touched, run.expires = budget, now, now, 0
run.steps, run.tokens, run.calls, run.pins = 0, 0, 0, {}
run.wall_at, run.deadline = wall and now + wall, wall and now + wall * (1 - budget.reserve)
run.step_cap, run.token_cap = least(budget.steps, above.steps), tokens
run.working_tokens = tokens and math.floor(tokens * (1 - budget.reserve) + 1e-6)

redis.call('SET', key.format, FORMAT, 'EX', SHARED_LIFETIME) -- No script gets this far on another format.
save_run(run)
write(run, 'HSET', key.store(run.id), field.env, env)
if run.name then redis.call('SET', name_key(run), run.id, 'EXAT', run.expires) end
if parent then write(parent, 'SADD', key.children(parent.id), run.id) end
if input.inherit_shell then
  for name, value in pairs(read_hash(key.shell(run.resumes))) do write(run, 'HSET', key.shell(run.id), name, value) end
end
write_shared('ZADD', key.runs, now + run.rules.abandon_after, run.id)
remember_run(run)
return encode({run = run})

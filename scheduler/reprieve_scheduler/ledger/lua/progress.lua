-- A worker's news of a running call: more output and, at the soft limit, its promotion.
-- In: token, ends_at, kept, promote, cwd, cwd_before; ARGV[2] the result so far, ARGV[3] the new text.
local call, run = owned_call(input.token)
if not call then return end
redis.call('HSET', key.store(run.id), field.result(call.id), ARGV[2])
if input.quiet then redis.call('HSET', key.store(run.id), field.active(call.id), now - input.quiet) end
append_output(run, call, ARGV[3], input.ends_at)
save_call(call)
-- Unless another command has moved the run meanwhile.
if input.cwd and (redis.call('HGET', key.shell(run.id), 'cwd') or nil) == input.cwd_before then
  write(run, 'HSET', key.shell(run.id), 'cwd', input.cwd)
end
if input.promote then reach_soft_limit(run, call) end

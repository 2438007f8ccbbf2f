-- A worker's news of a running call: more output, what it waits on, and its promotion.
-- ARGV[2] is the result so far, ARGV[3] the new text.
-- Reads the run. Writes the call, its result, `output` and the outbox, and at promotion the run's jobs, directory and home.
local call, run = owned_call(input.token)
if not call then return end
if input.label then relabel(call, input.label) end
redis.call('HSET', key.store(run.id), field.result(call.id), ARGV[2])
if input.quiet then redis.call('HSET', key.store(run.id), field.active(call.id), now - input.quiet) end
append_output(run, call, input.piece, ARGV[3])
local before, after = call.waiting or {}, input.waiting or {}
call.waiting, call.where = input.waiting, input.promotion and input.promotion.where
if call.promoted_by then raise_new_wait(run, call) end
if call.promoted_by or input.promotion then
  -- A busy job with a port may be a test suite, so commands stay with it, but it keeps its hard limit.
  if input.has_listened or after.kind == 'listening' then count_as(run, call, 'server') end
  if after.kind == 'listening' then lift_default_hard_limit(call, run) end
end
local saved = save_call(call)
if call.promoted_by and (before.kind ~= after.kind or before.process ~= after.process or
    before.detail ~= after.detail or before.inputs ~= after.inputs or
    (before.where or {}).frame ~= (after.where or {}).frame) then
  announce(call, view(call, saved))
end
local promotion = input.promotion
if not promotion then return end
take_directory(run, call, promotion)
if not promotion.early then
  reach_soft_limit(run, call)
elseif not call.promoted_by and not call.stop then
  promote(run, call, true)
end

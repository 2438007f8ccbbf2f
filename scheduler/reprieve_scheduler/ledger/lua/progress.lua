-- A worker's news of a running call: more output and, at the soft limit, its promotion.
-- ARGV[2] is the result so far, ARGV[3] the new text.
-- @include calls
-- @include output
-- @include shell
-- @include transitions
local call, run = owned_call(input.token)
if not call then return end
redis.call('HSET', key.store(run.id), field.result(call.id), ARGV[2])
if input.quiet then redis.call('HSET', key.store(run.id), field.active(call.id), now - input.quiet) end
append_output(run, call, input.piece, ARGV[3])
save_call(call)
local promotion = input.promotion
if not promotion then return end
take_directory(run, call, promotion)
reach_soft_limit(run, call)

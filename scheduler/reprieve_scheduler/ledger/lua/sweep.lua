-- Finds what nobody else will: dead workers, vanished messages, calls that waited too long, abandoned runs.
-- `steady` means that the sweeper has had Redis in reach for a while.
-- @include calls
-- @include endings
-- @include lanes
-- @include runs
-- @include transitions
-- @include workers
local BATCH, MISSING_FOR, CONFIRMED_FOR = 200, 2, 1.5
-- Sweeps take turns, and one that may give no worker up must not use the turn of one that may.
local latest = redis.call('GET', key.swept)
if latest == 'steady' or (latest and not input.steady) then return end
redis.call('SET', key.swept, input.steady and 'steady' or 'unsteady', 'PX', 250)

-- After an outage every lease has lapsed, so a lapse only marks the worker as suspected, and a heartbeat clears that.
-- A sweeper that was itself cut off just now gives no worker up. It restarts the suspicion, unless a steady sweeper
-- has just confirmed it: then Redis was reachable, and only this sweeper had trouble.
for _, json in ipairs(redis.call('HVALS', key.workers)) do
  local worker = decode(json)
  if now > worker.lease_until then
    if input.steady then worker.confirmed = now end
    if not worker.suspected or now - (worker.confirmed or 0) > CONFIRMED_FOR then worker.suspected = now end
    if input.steady and now - worker.suspected >= worker.lease / 2 then
      retire_worker(worker.name, 'stopped answering')
    else
      save_worker(worker)
    end
  end
end

for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.due, '-inf', now, 'LIMIT', 0, BATCH)) do
  local call, run = load_call(id), load_run(run_of(id))
  if not call or not run or call.status ~= 'queued' then
    redis.call('ZREM', key.due, id)
  elseif now >= call.start_by then
    reach_queue_limit(run, call)
  else
    reach_soft_limit(run, call)
  end
end

for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  for _, lane in ipairs({FRONT, BACK}) do
    local before = string.format('(%.4f', oldest_stamp(queue, lane))
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.waiting(queue, lane), '-inf', before, 'LIMIT', 0, BATCH)) do
      local call = load_call(id)
      if not call then
        redis.call('ZREM', key.waiting(queue, lane), id)
      elseif not call.missing then
        call.missing = now
        save_call(call)
      elseif now - call.missing >= MISSING_FOR then
        push_again(call)
      end
    end
  end
  if depth(queue) == 0 then redis.call('SREM', key.queues, queue) end
end

-- Clients could not touch their runs during an outage, so only a steady sweeper closes abandoned ones.
for _, id in ipairs(input.steady and redis.call('ZRANGEBYSCORE', key.runs, '-inf', now, 'LIMIT', 0, BATCH) or {}) do
  local run = load_run(id)
  if not run or run.closed then
    redis.call('ZREM', key.runs, id)
  elseif now >= run.touched + run.rules.abandon_after then
    close(run, 'abandoned')
  else
    redis.call('ZADD', key.runs, run.touched + run.rules.abandon_after, id)
  end
end

-- Finds what nobody else will: dead workers, vanished messages, calls that waited too long, abandoned runs.
-- In: steady (the sweeper has had Redis in reach for a while).
local BATCH, MISSING_FOR = 200, 2
if not redis.call('SET', key.swept, 1, 'NX', 'PX', 250) then return end

-- After an outage every lease has lapsed. So a lapse only raises suspicion, which a heartbeat clears,
-- and a sweeper that has just been cut off itself passes no verdict.
for _, json in ipairs(redis.call('HVALS', key.workers)) do
  local worker = decode(json)
  if now > worker.lease_until then
    if not worker.suspected or not input.steady then
      worker.suspected = now
      save_worker(worker)
    elseif now - worker.suspected >= worker.lease / 2 then
      retire_worker(worker.name, 'stopped answering')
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

-- Holders could not touch their runs during an outage either.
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

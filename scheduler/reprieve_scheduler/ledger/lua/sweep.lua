-- Finds what nobody else will: dead workers, vanished messages, calls that waited too long, abandoned runs.
-- `recently_healthy` means that the sweeper has had Redis in reach for a while. Answers whether it left work undone.
-- It may read and write any run, call, queue or worker. Out of turn, it reads only `swept`.
local BATCH, MISSING_FOR, TURN, QUEUE_KEPT_FOR = 200, 2, 0.25, 60
-- Sweeps take turns, and one that may give no worker up must not use the turn of one that may.
-- The turn is not left to expire, since the clock may step back.
local latest = tonumber(redis.call('GET', key.swept)) or 0
if math.abs(now - math.abs(latest)) < TURN and (latest > 0 or not input.recently_healthy) then return 'false' end
redis.call('SET', key.swept, string.format('%.4f', input.recently_healthy and now or -now), 'EX', 60)

-- Each part has a share of its own, so that a backlog in one cannot starve the next.
local undone = false
local function end_part()
  undone = undone or over_budget()
  renew_budget()
end

finish_retirements()
for _, worker in ipairs(all_workers()) do check_lease(worker, input.recently_healthy) end
resolve_stranded_calls()
end_part()

for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.due, '-inf', stamp, 'LIMIT', 0, BATCH)) do
  if over_budget() then break end
  local call, run = load_call(id), load_run(run_of(id))
  if not call or not run or call.status ~= 'queued' then
    redis.call('ZREM', key.due, id)
  elseif now >= call.start_by then
    reach_queue_limit(run, call)
  elseif call.low_until and now >= call.low_until then
    call.low_until = nil
    if call.held_by then save_call(call) else reroute(run, call) end
    schedule_look(call)
  else
    reach_soft_limit(run, call)
  end
end
end_part()

for _, queue in ipairs(redis.call('ZRANGE', key.queues, 0, -1)) do
  local is_empty = not first_waiting(queue) and redis.call('EXISTS', key.waiting(queue)) == 0
  for _, lane in ipairs(is_empty and {} or {FRONT, BACK}) do
    -- A place in the future is from before the clock stepped back, and says nothing of later messages.
    local start, first = lane * LANE_WIDTH, first_place(queue, lane)
    local before = string.format('(%d', first > start + stamp and first < start + LANE_WIDTH - 1 and start or first)
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.waiting(queue), start, before, 'LIMIT', 0, BATCH)) do
      if over_budget() then break end
      local call = load_call(id)
      if not call then
        unlist(queue, category_of(queue), id)
      elseif not call.missing then
        call.missing = now
        save_call(call)
      elseif math.abs(now - call.missing) >= MISSING_FOR then
        push_again(call)
      end
    end
  end
  if is_empty and math.abs(now - redis.call('ZSCORE', key.queues, queue)) > QUEUE_KEPT_FOR then
    redis.call('ZREM', key.queues, queue)
    redis.call('UNLINK', lane_list(queue, FRONT), lane_list(queue, BACK))
  end
end

renew_budget()
review_offers()
renew_budget()
sweep_gates()
renew_budget()
-- After an outage no client listens yet, and their receipts are late.
if input.recently_healthy then complete_for_lost_callers(BATCH) end
renew_budget()
expire_events()
renew_budget()

for _, id in ipairs(redis.call('HRANDFIELD', key.renewing, 4)) do
  local run = load_run(id)
  if run then renew_owned(run, redis.call('HGET', key.renewing, id)) else redis.call('HDEL', key.renewing, id) end
  undone = true
end
finish_neglected_walks()

-- Clients could not touch their runs during an outage, so only a recently healthy sweeper closes abandoned ones.
local due_runs = input.recently_healthy and redis.call('ZRANGEBYSCORE', key.runs, '-inf', now, 'LIMIT', 0, BATCH) or {}
-- A client that listens to a run holds it and its ancestors, even if the clock has jumped since it last said so.
local held = {}
for _, id in ipairs(due_runs) do
  held[id] = redis.call('PUBSUB', 'NUMSUB', key.run_channel(id))[2] > 0
  local run = held[id] and not over_budget() and load_run(id)
  if run and now >= run.touched + run.rules.abandon_after then touch(run) end
end
for _, id in ipairs(due_runs) do
  if over_budget() and not held[id] then break end
  local run = load_run(id)
  if not run or run.closed then
    redis.call('ZREM', key.runs, id)
  elseif now < run.touched + run.rules.abandon_after or held[id] then
    redis.call('ZADD', key.runs, run.touched + run.rules.abandon_after, id)
  elseif has_limited_job(run) then
    touch(run)
    redis.call('ZADD', key.runs, now + run.rules.abandon_after, id)
  elseif redis.call('EXISTS', key.limited_jobs(id)) == 0 then
    end_family(run, 'close', 'abandoned', false, 'abandonment')
  end
end
end_part()
if undone then redis.call('DEL', key.swept) end
return tostring(undone)

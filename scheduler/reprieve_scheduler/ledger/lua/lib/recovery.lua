-- What becomes of a worker's calls when it goes silent, and when it is gone.
-- @include calls
-- @include endings
-- @include lanes
-- @include limits
-- @include runs
-- @include transitions
-- @include workers
local CONFIRMED_FOR = 1.5

local function retire_worker(name, why)
  forget_worker(name)
  for _, token in ipairs(redis.call('HKEYS', key.held(name))) do
    local call, run = owned_call(token)
    if call then
      rescue(run, call, 'worker ' .. name .. ' ' .. why)
      if call.affinity and call.status == 'lost' then state_is_gone(run, call) end
    end
  end
  redis.call('DEL', key.held(name))
  local queue = key.direct_queue(name)
  for _, lane in ipairs({BACK, FRONT}) do
    for _, id in ipairs(redis.call('ZRANGE', key.waiting(queue, lane), 0, -1)) do
      local call, run = load_call(id), load_run(run_of(id))
      -- The sweep finds a diverted call another worker.
      if call and run and not call.diverted then finish(run, call, state_is_gone(run, call)) end
    end
    redis.call('DEL', key.waiting(queue, lane), lane_list(queue, lane))
  end
end

-- A silent worker may be cut off or stalled rather than dead, so its calls go on unless there is a better way.
local function work_around(worker)
  for token, instructions in pairs(read_hash(key.held(worker.name))) do
    -- After the first pass, only a call that has been sent an instruction can have changed.
    local call, run
    if not worker.worked_around or instructions ~= '0' then call, run = owned_call(token) end
    if call and call.stop and call.stop.status == 'cancelled' then
      finish(run, call, {status = 'lost', error = 'it was cancelled while worker ' .. worker.name ..
        ' was unreachable, and may run until that worker is back'})
    elseif call and (call.stop or can_retry(call)) then
      rescue(run, call, 'worker ' .. worker.name .. ' is unreachable')
    elseif call and call.early == 'any' and not call.promoted_by and not killing_clock(call) then
      promote(run, call, true)
    end
  end
  worker.worked_around = true
end

-- After an outage every lease has lapsed, so a lapse only marks the worker as suspected, and a heartbeat clears that.
-- A sweeper that was itself cut off just now is not `steady`, and gives no call up. It restarts the suspicion,
-- unless a steady sweeper has just confirmed it: then Redis was reachable, and only this sweeper had trouble.
local function check_lease(worker, steady)
  if now <= worker.lease_until then return end
  -- A worker of release 0.1 ends its processes after one and a half leases, and has no `lost_after`.
  local lost_after = math.max(worker.lost_after or 0, 1.5 * worker.lease)
  local unobserved = now - (worker.confirmed or 0)
  if not worker.suspected or (not steady and unobserved > CONFIRMED_FOR) then
    worker.suspected = now
  elseif worker.confirmed and worker.confirmed >= worker.suspected then
    -- Everything may have slept since the last look, so a long gap counts only in part.
    worker.suspected = worker.suspected + math.max(0, unobserved - lost_after / 2)
  end
  if steady then
    worker.confirmed = now
    local silent_for = worker.lease + now - worker.suspected
    if silent_for >= lost_after then return retire_worker(worker.name, 'stopped answering') end
    if silent_for >= 1.5 * worker.lease then work_around(worker) end
  end
  save_worker(worker)
end

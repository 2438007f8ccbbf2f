-- What becomes of a worker's calls when it goes silent, and when it is gone.
local CONFIRMED_FOR = 1.5
local PORT_SEEN_WITHIN = 1.5

-- Resolves a share of a retired worker's calls, and answers whether that was all. The sweep does the rest.
local function resolve_calls_of(name, why)
  local held = key.held(name)
  while not over_budget() do
    local token = redis.call('HRANDFIELD', held)
    if not token then break end
    local call, run = owned_call(token)
    if call then
      rescue(run, call, 'worker ' .. name .. ' ' .. why .. (run.source and '; ' .. snapshot_in_words(run) or ''))
      if call.affinity and call.status == 'lost' then state_is_gone(run, call, name) end
    end
    redis.call('HDEL', held, token)
  end
  if over_budget() then
    write_shared('HSET', key.retiring, name, why)
    return false
  end
  redis.call('UNLINK', key.own_queue(name))
  redis.call('HDEL', key.retiring, name)
  return true
end

local function is_read(queue) return any_worker(function(worker) return should_read(worker, queue) end) end

-- Answers whether the call has left its queue, which nobody reads.
local function resolve_stranded(run, call, host)
  if call.pinned_to then return finish(run, call, state_is_gone(run, call, call.pinned_to)) end
  local head = head_of(run)
  local for_host_alone = key.queue(call.category) .. '@' .. host .. (head.servers and ',server' or '')
  if head.host == host and not is_read(for_host_alone) then
    -- The command may be for a server that has only just begun to listen.
    if now - call.submitted < PORT_SEEN_WITHIN then return false end
    set_host(head, nil)
  end
  if queue_for(run, call) == call.queue then return false end
  reroute(run, call)
  return true
end

-- Calls that wait for a worker which has gone end with its state. Those that wait for a host move on once it takes no
-- commands, or their run has no more need of it. Those that wait for an owned workspace follow it, or end with its disk.
local function resolve_stranded_calls()
  for _, queue in ipairs(redis.call('ZRANGE', key.queues, 0, -1)) do
    local worker, host = string.match(queue, '@worker:([^,]+)'), string.match(queue, 'host:[^,]+')
    local id = (worker or host) and first_waiting(queue)
    local is_stranded = id and not (worker and load_worker(worker) or not worker and is_read(queue))
    while is_stranded and id and not over_budget() do
      is_stranded = resolve_stranded(load_run(run_of(id)), load_call(id), host)
      id = first_waiting(queue)
    end
    if string.find(queue, ',owned', 1, true) and first_waiting(queue) and not is_read(queue) then resolve_deserted(queue) end
  end
end

local function retire_worker(name, why)
  forget_worker(name)
  return resolve_calls_of(name, why)
end

local function finish_retirements()
  for name, why in pairs(read_hash(key.retiring)) do
    -- A worker that has come back keeps the calls that are left.
    if load_worker(name) then redis.call('HDEL', key.retiring, name) else resolve_calls_of(name, why) end
  end
end

-- A silent worker may be cut off or stalled rather than dead, so its calls go on unless there is a better way.
local function work_around(worker)
  local page = redis.call('HSCAN', key.held(worker.name), worker.cursor or '0', 'COUNT', 50)
  add_cost(#page[2])
  for i = 1, #page[2], 2 do
    local token, instructions = page[2][i], page[2][i + 1]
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
  worker.cursor = page[1] ~= '0' and page[1] or nil
  if not worker.cursor then worker.worked_around = true end
  if worker.cursor and not over_budget() then return work_around(worker) end
end

-- After an outage every lease has lapsed, so a lapse only marks the worker as suspected, and a heartbeat clears that.
-- A sweeper that was itself cut off just now is not `recently_healthy`, and gives no call up. It restarts the suspicion,
-- unless a recently healthy sweeper has just confirmed it: then Redis was reachable, and only this sweeper had trouble.
local function check_lease(worker, recently_healthy)
  if math.max(worker.lease_until - worker.lease, worker.confirmed or 0) > now + 1 then
    -- The clock has stepped back, so its silence is counted afresh.
    worker.lease_until, worker.suspected, worker.confirmed = now + worker.lease, nil, nil
    save_worker(worker)
  end
  if now <= worker.lease_until then return end
  local lost_after = math.max(worker.lost_after or 0, 1.5 * worker.lease)
  local unobserved = now - (worker.confirmed or 0)
  if not worker.suspected or (not recently_healthy and unobserved > CONFIRMED_FOR) then
    worker.suspected = now
  else
    -- Everything may have slept since the last look, so a long gap counts only in part.
    worker.suspected = worker.suspected + math.max(0, math.min(unobserved, now - worker.suspected) - lost_after / 2)
  end
  if recently_healthy then
    worker.confirmed = now
    local silent_for = worker.lease + now - worker.suspected
    if silent_for >= lost_after then return retire_worker(worker.name, 'stopped answering') end
    if silent_for >= 1.5 * worker.lease then work_around(worker) end
  end
  save_worker(worker)
end

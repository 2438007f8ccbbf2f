-- Chooses a call's queue. Usually every worker of its category can take it, and it goes to the queue that they share.
-- If some cannot, it is diverted: to the own queue of one that can, or while there is none, to a queue that nobody reads.
-- @include calls
-- @include effort
-- @include lanes
-- @include offers
-- @include runs
-- @include workers
local LOOKED_AT = 50

local function is_fit(call, offer) return not (call.unfit and call.unfit[offer]) end

-- The workers that could start the call, and whether its category's queue is also read by one that could not.
local function takers_of(call)
  local takers, others = {}, false
  for _, worker in ipairs(all_workers()) do
    if worker.serves[call.category] and not worker.draining and not (worker.paused or {})[call.category] then
      if not is_fit(call, offer_of(worker)) then
        others = true
      elseif worker.lease_until > now then
        takers[#takers + 1] = worker
      end
    end
  end
  exert(#all_workers() + 10 * #takers)
  return takers, others
end

-- How many workers could start a queued call, and why it waits, unless that is only their number.
local function prospects_of(call)
  local run = call.affinity and load_run(call.run)
  local holder = run and run.pins[call.affinity]
  if holder and is_unreachable(holder) then return 0, 'the worker that holds its state is unreachable' end
  if holder then return 1, 'the worker that holds its state is busy' end
  local takers, others = takers_of(call)
  if not others then return #takers end
  if #takers > 0 then return #takers, 'every ' .. call.category .. ' worker that can take it is busy' end
  return 0, 'no ready ' .. call.category .. ' worker has ' .. call.tool .. ' with these parameters and accepts this workspace'
end

local function is_offered(call)
  exert(50)
  for _, standing in ipairs(load_lineup()) do
    for _, category in ipairs(standing.categories) do
      if category == call.category and is_fit(call, standing.id) then return true end
    end
  end
  return false
end

-- The calls that hold or want one of its slots, for each slot, if it were given one more.
local function pressure(worker)
  local calls = redis.call('HLEN', key.held(worker.name))
  local waiting, busy = depth(key.direct_queue(worker.name)), 0
  for _, jobs in pairs(worker.jobs or {}) do calls = calls - jobs end
  for _, slots in pairs(worker.busy or {}) do busy = busy + slots end
  return (math.max(calls, busy) + waiting + 1) / math.max(1, worker.slots or 0)
end

-- Nil if the call needs no diversion, or if no worker can take it or is expected to.
local function diversion(call, declined)
  if not call.unfit then return nil end
  local takers, others = takers_of(call)
  if not others and not declined then return nil end
  local best, lowest, current
  for _, worker in ipairs(takers) do
    local queue, level = key.direct_queue(worker.name), pressure(worker)
    if queue == call.queue then current = level end
    if not best or level < lowest then best, lowest = queue, level end
  end
  -- A call loses its place when it moves, so it moves only from a full worker to one with a free slot.
  if current and call.status == 'queued' and (current <= 1 or lowest > 1) then return call.queue end
  return best or is_offered(call) and key.parked_queue or nil
end

local function set_queue(call, diverted_to)
  call.queue, call.diverted = diverted_to or key.queue(call.category), diverted_to and true
end

local function reconsider(category, id)
  local call, run = load_call(id), load_run(run_of(id))
  if not call or not run or call.status ~= 'queued' then return redis.call('ZREM', key.aside(category), id) end
  if not call.diverted then return end
  local queue = diversion(call)
  if queue == call.queue then return end
  take_message_back(call)
  dequeue(run, call)
  set_queue(call, queue)
  enqueue(run, call)
  save_call(call)
  exert(200)
end

-- Workers come, go and fill up, so diverted calls are looked at again: the oldest, and a sample of the rest.
local function reconsider_diversions()
  for _, category in ipairs(redis.call('SMEMBERS', key.aside_categories)) do
    local aside = key.aside(category)
    local oldest = redis.call('ZRANGE', aside, 0, LOOKED_AT - 1)
    local sample = #oldest == LOOKED_AT and redis.call('ZRANDMEMBER', aside, LOOKED_AT) or {}
    for i = 1, #oldest do
      if has_had_its_share() then return end
      reconsider(category, oldest[i])
      if sample[i] then reconsider(category, sample[i]) end
    end
    if redis.call('EXISTS', aside) == 0 then redis.call('SREM', key.aside_categories, category) end
  end
end

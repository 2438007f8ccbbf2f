-- Tells a worker which queues to read. The message goes to its own queue, so that it ends the worker's wait on the others.
local function is_taking(worker, queue)
  return not worker.draining and not (worker.paused or {})[category_of(queue)]
end

-- One that is draining or paused still takes the calls that only it can, such as those for its job's server.
local function should_read(worker, queue)
  if unmet_need(worker, queue) then return false end
  if is_taking(worker, queue) or string.find(queue, 'worker:', 1, true) then return true end
  local function could_take_it(peer) return peer.lease_until > now and is_taking(peer, queue) and not unmet_need(peer, queue) end
  return string.find(queue, ',server', 1, true) and not any_worker(could_take_it)
end

-- `known` is the id of the directions that it is following.
local function direct(worker, known)
  local queues, in_use = {}, redis.call('ZRANGE', key.queues, 0, -1)
  for _, queue in ipairs(in_use) do
    if should_read(worker, queue) then queues[#queues + 1] = queue end
  end
  table.sort(queues)
  add_cost(20 + 3 * #in_use)
  local listed = table.concat(queues, '\n')
  local id = string.sub(redis.sha1hex(listed), 1, 12)
  if id == known then return end
  write_shared('LPUSH', key.own_queue(worker.name), id .. '\n' .. listed)
  -- Those that a busy worker has not got to are out of date. The rest of what waits there only wakes it.
  redis.call('LTRIM', key.own_queue(worker.name), 0, 0)
end

-- In a large fleet, those that this does not get to are told at their next heartbeat.
local function announce_queue(queue)
  for _, worker in ipairs(all_workers()) do
    if over_budget() then return end
    if not unmet_need(worker, queue) then direct(worker) end
  end
end

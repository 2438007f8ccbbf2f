-- Fair queueing on Celery's own lists. A queue has two priority lanes, and workers empty the front one first.
-- Each run has at most one call in front; when that one is taken, its next moves up from the back.
-- So runs take turns, a lone run fills every slot from the back, and the lists' lengths are the true depth.
-- A message's `place` is one number: its lane's digit, and then the ticks at which it was pushed.
local LANE_WIDTH = 1e14

local function lane_list(queue, lane) return lane == FRONT and queue or queue .. '\6\22' .. lane end

-- Lanes are first in, first out: a message whose place is before this is no longer in the list.
local function first_place(queue, lane)
  local message = redis.call('LINDEX', lane_list(queue, lane), '-1')
  return lane * LANE_WIDTH + (message and (message_stamp(message) or 0) or LANE_WIDTH - 1)
end

local function push(call, lane)
  local queue = call.queue
  write_shared('LPUSH', lane_list(queue, lane), task_message(call, lane, stamp))
  write_shared('ZADD', key.waiting(queue), lane .. stamp, call.id)
  at_end(queue, function() return write_shared('ZADD', key.queues, clock[1], queue) == 1 and announce_queue(queue) end)
end

-- The lane and the stamp of a call's message, unless that is known to have been taken.
local function find_message(queue, id)
  local place = tonumber(redis.call('ZSCORE', key.waiting(queue), id))
  local lane = place and (place < LANE_WIDTH and FRONT or BACK)
  if place and place >= first_place(queue, lane) then return lane, string.format('%d', place % LANE_WIDTH) end
end

local function take_message_back(call, lane, pushed)
  if not lane then return false end
  -- Redis searches the list from its oldest end.
  add_cost(redis.call('ZRANK', key.waiting(call.queue), call.id) / 8)
  return redis.call('LREM', lane_list(call.queue, lane), '-1', task_message(call, lane, pushed)) == 1
end

local function push_again(call)
  push(call, FRONT)
  if not call.missing then return end
  call.missing = nil
  save_call(call)
end

-- If the message of the run's next call is gone, a worker is about to claim it anyway.
local function move_up(queue, backlog)
  local id = redis.call('LINDEX', backlog, '0')
  if not id then return end
  local lane, pushed = find_message(queue, id)
  local call = lane == BACK and load_call(id)
  if call and take_message_back(call, lane, pushed) then push_again(call) end
end

-- A waiting caller acts at the soft limit. The sweep follows a second later, in case it has gone.
local function schedule_look(call)
  local soft = not call.promoted_by and call.soft_at + 1 or nil
  write_shared('ZADD', key.due, ticks(least(least(soft, call.low_until), call.start_by)), call.id)
end

local function enqueue(run, call)
  call.status = 'queued'
  push(call, write(run, 'RPUSH', key.backlog(run.id, call.queue), call.id) == 1 and FRONT or BACK)
  write_shared('ZADD', key.queued(call.category), ticks(call.admitted or call.submitted), call.id)
  schedule_look(call)
end

local function unlist(queue, category, id)
  redis.call('ZREM', key.waiting(queue), id)
  redis.call('ZREM', key.queued(category), id)
  redis.call('ZREM', key.due, id)
end

-- The id of a queue's first call. If nothing ran for long enough, the runs of those before it have expired.
local function first_waiting(queue)
  repeat
    local id = redis.call('ZRANGE', key.waiting(queue), 0, 0)[1]
    if not id or redis.call('HEXISTS', key.store(run_of(id)), id) == 1 and load_run(run_of(id)) then return id end
    unlist(queue, category_of(queue), id)
    add_cost(30)
  until over_budget()
end

-- For a call whose message a worker has taken.
local function dequeue(call)
  local queue, backlog = call.queue, key.backlog(call.run, call.queue)
  call.missing = nil
  unlist(queue, call.category, call.id)
  redis.call('LREM', backlog, '1', call.id)
  at_end(backlog, function() move_up(queue, backlog) end)
end

local function withdraw(call)
  take_message_back(call, find_message(call.queue, call.id))
  dequeue(call)
end

-- Fair queueing on Celery's own lists. A queue has two priority lanes, and workers empty the front one first.
-- Each run has at most one call in front; when that one is taken, its next moves up from the back.
-- So runs take turns, a lone run fills every slot from the back, and the lists' lengths are the true depth.
local function lane_list(queue, lane) return lane == FRONT and queue or queue .. '\6\22' .. lane end

local function depth(queue)
  return redis.call('ZCARD', key.waiting(queue, FRONT)) + redis.call('ZCARD', key.waiting(queue, BACK))
end

-- Lanes are first in, first out: a message stamped before this is no longer in the list.
local function oldest_stamp(queue, lane)
  local message = redis.call('LINDEX', lane_list(queue, lane), -1)
  if not message then return math.huge end
  return message_stamp(message) or 0
end

local function push(call, lane)
  call.lane, call.stamp, call.missing = lane, string.format('%.4f', now), nil
  write_shared('LPUSH', lane_list(call.queue, lane), task_message(call))
  write_shared('ZADD', key.waiting(call.queue, lane), call.stamp, call.id)
  if write_shared('ZADD', key.queues, call.stamp, call.queue) == 1 then announce_queue(call.queue) end
end

local function take_message_back(call)
  -- Redis searches the list from its oldest end.
  add_cost((redis.call('ZRANK', key.waiting(call.queue, call.lane), call.id) or 0) / 8)
  return tonumber(call.stamp) >= oldest_stamp(call.queue, call.lane) and
    redis.call('LREM', lane_list(call.queue, call.lane), -1, task_message(call)) == 1
end

local function push_again(call)
  redis.call('ZREM', key.waiting(call.queue, call.lane), call.id)
  push(call, FRONT)
  save_call(call)
end

-- A waiting caller acts at the soft limit. The sweep follows a second later, in case it has gone.
local function schedule_look(call)
  local soft = not call.promoted_by and call.soft_at + 1 or nil
  write_shared('ZADD', key.due, least(least(soft, call.low_until), call.start_by), call.id)
end

local function enqueue(run, call)
  call.status = 'queued'
  if redis.call('HSETNX', key.store(run.id), field.front(call.queue), call.id) == 1 then
    push(call, FRONT)
  else
    push(call, BACK)
    write(run, 'ZADD', key.backlog(run.id, call.queue), call.order, call.id)
    write(run, 'SADD', key.owned(run.id), key.backlog(run.id, call.queue))
  end
  write_shared('ZADD', key.queued(call.category), call.admitted or call.submitted, call.id)
  schedule_look(call)
end

local function dequeue(run, call)
  local store, front, backlog = key.store(run.id), field.front(call.queue), key.backlog(run.id, call.queue)
  redis.call('ZREM', key.waiting(call.queue, call.lane), call.id)
  redis.call('ZREM', key.due, call.id)
  redis.call('ZREM', key.queued(call.category), call.id)
  call.stamp, call.lane, call.missing = nil, nil, nil
  if redis.call('HGET', store, front) ~= call.id then
    redis.call('ZREM', backlog, call.id)
    return
  end
  local next_id = redis.call('ZPOPMIN', backlog)[1]
  if not next_id then
    redis.call('HDEL', store, front)
    return
  end
  redis.call('HSET', store, front, next_id)
  local next_call = load_call(next_id)
  -- If its message is gone, a worker is about to claim it anyway.
  if next_call.lane == BACK and take_message_back(next_call) then push_again(next_call) end
end

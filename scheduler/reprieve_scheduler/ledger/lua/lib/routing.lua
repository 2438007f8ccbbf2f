-- Puts a call in the queue of its needs, and says why it is still there.
local function route(run, call)
  if run.source and not call.anywhere then move_if_deserted(head_of(run)) end
  call.queue = queue_for(run, call)
  enqueue(run, call)
end

local function reroute(run, call)
  withdraw(call)
  route(run, call)
  save_call(call)
  add_cost(200)
end

-- A worker has claimed it, and leaves it to another.
local function hand_on(run, call)
  redis.call('HDEL', key.held(call.worker), call.token)
  task_event(call, 'retried', {exception = 'its worker cannot run it'})
  call.worker, call.host, call.token, call.started, call.hard_at = nil, nil, nil, nil, call.retries and call.hard_at
  route(run, call)
  save_call(call)
end

local function in_words(call, need)
  if string.find(need, '^host:') then return "is on the host of this run's job" end
  if not string.find(need, '^disk:') then return 'has ' .. call.tool .. ' with these parameters, and this workspace' end
  return "has this run's disk (on " .. string.match(head_of(load_run(call.run)).settled_by, '[^@]*$') .. ')'
end

-- How many workers could start a queued call, and why it waits, unless that is only their number.
local function prospects_of(call)
  if call.pinned_to then
    local trouble = is_unreachable(call.pinned_to) and 'unreachable' or 'busy'
    return trouble == 'busy' and 1 or 0, 'worker ' .. call.pinned_to .. ', which holds its state, is ' .. trouble
  end
  local takers, need = 0, nil
  for _, worker in ipairs(all_workers()) do
    if worker.lease_until > now and should_read(worker, call.queue) then
      takers = takers + 1
    elseif worker.lease_until > now and worker.serves[call.category] and is_taking(worker, call.queue) then
      need = need or unmet_need(worker, call.queue)
    end
  end
  add_cost(5 * #all_workers())
  local way_out = need and string.find(need, '^disk:') and '; a new run could use another disk' or ''
  if way_out ~= '' and string.find(call.queue, ',owned', 1, true) then way_out = '; ' .. snapshot_in_words(load_run(call.run)) end
  if need and takers == 0 then return 0, 'no ready ' .. call.category .. ' worker ' .. in_words(call, need) .. way_out end
  if need then return takers, 'every ' .. call.category .. ' worker that ' .. in_words(call, need) .. ' is busy' end
  return takers, takers > 0 and call.low_until and 'its priority is low, and no slot is free' or nil
end

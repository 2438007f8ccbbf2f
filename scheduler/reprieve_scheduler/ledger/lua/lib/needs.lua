-- Placement has one rule: a call states what it needs, and a worker what it has. Each is a set of labels.
-- A queue's name is its calls' category and needs, as in `reprieve.shell@disk:1f0c,host:77ab`, and every worker that
-- meets them reads it.
--   worker:NAME  the one that holds the run's state. Nothing else is then needed
--   disk:ID      the disk that the run's files are on
--   host:ID      the loopback and processes of the run's job
--   server       no need: that job is known to serve, so even a worker that is draining takes the call
--   owned        no need: the run owns its workspace, which may move to another disk. See workspaces.lua
--   not:ID       any worker but those with this offer, or this set of disks
--   low          no need: it takes only a slot that nothing else wants

-- A run with more shell jobs than this, of which none is known to serve, is spreading work. Its backlog aside.
local MOST_DOUBTFUL_JOBS = 4

-- A run's descendants share its files and its servers, so the first of the family records their home.
local function head_of(run)
  local parent = run.parent and load_run(run.parent)
  return parent and head_of(parent) or run
end

-- A program waits for such a call to its end, and no model hears of it. As in program_calls.py.
local function is_for_programs(call) return string.sub(call.tool, 1, 4) == 'run.' end

local function needs_host(head, call)
  return (call.tool == 'shell' or is_for_programs(call)) and head.shell_jobs and
    (head.servers or head.shell_jobs - (head.backlog or 0) <= MOST_DOUBTFUL_JOBS)
end

local function set_host(head, host)
  head.host = host
  save_run_later(head)
end

-- A job may start to serve at any moment, so commands follow it from the start. `kind` is a `counted_as`.
local function count_as(run, call, kind)
  if call.tool ~= 'shell' and call.tool ~= 'run.exec' or call.counted_as == kind then return end
  local head = head_of(run)
  local function recount(count, was, is)
    count = (count or 0) - (was and 1 or 0) + (is and 1 or 0)
    return count > 0 and count or nil
  end
  head.shell_jobs = recount(head.shell_jobs, call.counted_as, kind)
  head.backlog = recount(head.backlog, call.counted_as == 'backlog', kind == 'backlog')
  local servers, host = head.servers or {}, head.host or kind and call.host
  if call.host then servers[call.host] = recount(servers[call.host], call.counted_as == 'server', kind == 'server') end
  call.counted_as, head.servers = kind, next(servers) and servers
  set_host(head, head.shell_jobs and (servers[host] and host or next(servers) or host))
end

-- A caller that sends one command at a time into a stalled queue collects jobs, but is not spreading work.
local function count_new_job(run, call)
  local head = head_of(run)
  local waited_alone = call.status == 'queued' and call.promoted_by ~= 'request' and call.submitted >= (head.last_job or 0)
  count_as(run, call, call.counted_as or waited_alone and 'backlog' or 'job')
  if call.counted_as then head.last_job = now end
end

local function queue_for(run, call)
  local labels, head = {}, head_of(run)
  call.pinned_to = call.pinned_to or call.affinity and run.pins[call.affinity]
  if call.pinned_to then
    labels[1] = 'worker:' .. call.pinned_to
  else
    if not call.anywhere then labels[1] = run.source and head.disk .. ',owned' or head.disk end
    if head.host and needs_host(head, call) then labels[#labels + 1] = head.host .. (head.servers and ',server' or '') end
    local plain = #labels
    for id in pairs(call.unfit or {}) do labels[#labels + 1] = 'not:' .. id end
    for id in pairs(not call.anywhere and head.elsewhere or {}) do labels[#labels + 1] = 'not:' .. id end
    if #labels > plain + 1 then table.sort(labels) end
  end
  if call.low_until then labels[#labels + 1] = 'low' end
  return key.queue(call.category) .. '@' .. table.concat(labels, ',')
end

local function category_of(queue) return string.match(queue, '^reprieve%.([^@]*)') end

-- After its machine restarts, a disk has a new name. Its runs follow, unless the old name is alive: then one is a copy.
local function is_alive(disk) return any_worker(function(worker) return (worker.has or {})[disk] end) end

local function has_label(worker, label)
  local avoided = string.match(label, '^not:(.*)')
  if avoided then return avoided ~= worker.offer and avoided ~= worker.disks end
  local has = (worker.has or {})[label]
  return has or has == false and not is_alive(label) or label == 'low' or label == 'server' or label == 'owned' or
    label == 'worker:' .. worker.name
end

-- The first of a queue's needs that the worker does not meet.
local function unmet_need(worker, queue)
  if not worker.serves[category_of(queue)] then return 'category' end
  for label in string.gmatch(string.match(queue, '@(.*)'), '[^,]+') do
    if not has_label(worker, label) then return label end
  end
end

-- A workspace that a family of runs owns. Its disk is the family's home, as in needs.lua, but it is chosen at the start,
-- and chosen again if that disk's workers leave while the store has all its files. See OwnedRecord in records.py.
local STRANDED_AT_ONCE = 50

-- Cached, so that nested transitions change one table.
local loaded_workspaces = {}
local function load_owned(id)
  add_cost(loaded_workspaces[id] and 1 or 20)
  loaded_workspaces[id] = loaded_workspaces[id] or parse(redis.call('GET', key.workspace(id)))
  return loaded_workspaces[id]
end

local function save_owned(owned)
  loaded_workspaces[owned.id] = owned
  redis.call('SET', key.workspace(owned.id), encode(owned), 'EX', SHARED_LIFETIME)
end

local function is_ready(worker) return worker.lease_until > now and not worker.draining end

local function is_attended(disk) return any_worker(function(worker) return is_ready(worker) and has_label(worker, disk) end) end

-- Of the disks whose workers serve most of the categories that it needs, the one with the least work for each slot.
local function best_disk(owned)
  local disks, best = {}, nil
  for _, worker in ipairs(all_workers()) do
    local folder = worker.work_folder
    if folder and folder == (owned.folder or folder) and is_ready(worker) and not owned.unfit[worker.offer] then
      local name = worker.work_disk .. folder
      local disk = disks[name] or {name = worker.work_disk, folder = folder, by = worker.name, serves = {}, slots = 0, work = 0}
      disks[name], disk.slots = disk, disk.slots + worker.slots
      for category in pairs(worker.serves) do
        disk.serves[category] = disk.serves[category] or not (worker.paused or {})[category]
        disk.work = disk.work + (worker.busy[category] or 0) + (worker.jobs[category] or 0)
      end
    end
  end
  add_cost(10 * #all_workers())
  for _, disk in pairs(disks) do
    disk.load, disk.served = (1 + disk.work + redis.call('SCARD', key.workspaces_on(disk.name))) / math.max(1, disk.slots), 0
    for _, category in ipairs(owned.categories) do disk.served = disk.served + (disk.serves[category] and 1 or 0) end
    local is_better = not best or disk.served > best.served or disk.served == best.served and disk.load < best.load
    if is_better and disk.serves[owned.categories[1]] then best = disk end
  end
  return best
end

local function count_on(owned, disk)
  if owned.counted_on then redis.call('SREM', key.workspaces_on(owned.counted_on), owned.id) end
  if disk then write_shared('SADD', key.workspaces_on(disk), owned.id) end
  owned.counted_on = disk
  save_owned(owned)
end

local function set_disk(head, owned, disk, by)
  head.disk, head.settled_by, head.elsewhere = disk, by, nil
  count_on(owned, disk)
  save_run_later(head)
end

local function own_workspace(run, owned)
  local disk = best_disk(owned)
  if not disk then
    fail('misuse', 'no ready worker can hold a workspace: start one that serves the ' .. owned.categories[1] .. ' category')
  end
  owned.id, owned.tenant, owned.folder = run.id, run.tenant, disk.folder
  run.workspace = disk.folder .. '/' .. run.id .. '/work'
  set_disk(run, owned, disk.name, disk.by)
end

local function can_move(owned) return owned.saved or owned.copy == 0 end

local function move_if_deserted(head)
  local owned = load_owned(head.id)
  local disk = owned and can_move(owned) and not is_attended(head.disk) and best_disk(owned)
  if disk then set_disk(head, owned, disk.name, disk.by) end
end

-- The OwnedWorkspace of messages.py.
local function describe_owned(run)
  local owned = run.source and load_owned(head_of(run).id)
  return owned and {
    source = run.source, snapshot = owned.snapshot,
    state = owned.saved and 'saved' or owned.discarded and 'deleted' or owned.copy == 0 and 'unmade' or 'on_disk',
  }
end

local function snapshot_in_words(run)
  local described = describe_owned(run) or {}
  if described.state == 'saved' then return 'the workspace is saved as snapshot ' .. described.snapshot end
  if described.state == 'on_disk' and head_of(run).closed then return 'the workspace is being saved, and snapshot() will name it' end
  return described.snapshot and "the workspace's latest snapshot is " .. described.snapshot or 'the workspace has no snapshot'
end

-- Why no call can use the workspace, if its disk has had no worker for as long as one might take to restart.
local function why_vanished(run)
  local head = head_of(run)
  local owned, disk = load_owned(head.id), head.disk
  if not owned or can_move(owned) or redis.call('EXISTS', key.awaited(disk)) == 1 then return nil end
  if any_worker(function(worker) return has_label(worker, disk) end) then return nil end
  return "the disk that has this run's workspace (on " .. string.match(head.settled_by, '[^@]*$') .. ') has no worker, and ' ..
    snapshot_in_words(run) .. '. Start a worker there to go on, or start a new run' ..
    (owned.snapshot and ' from that snapshot, which lacks any later changes' or '')
end

local function await_disk_of(name)
  local worker = load_worker(name)
  if not worker or not worker.work_disk then return end
  redis.call('SET', key.awaited(worker.work_disk), 1, 'PX', math.ceil(1000 * (worker.lost_after or worker.lease)))
end

-- For a queue that nobody reads. Some of its calls may have to stay, so each look takes others.
local function resolve_deserted(queue)
  for _, id in ipairs(redis.call('ZRANDMEMBER', key.waiting(queue), STRANDED_AT_ONCE)) do
    if over_budget() then return end
    local call, run = load_call(id), load_run(run_of(id))
    if call and run and call.status == 'queued' then
      move_if_deserted(head_of(run))
      local why = why_vanished(run)
      if why then
        finish(run, call, {status = 'lost', error = 'it did not start: ' .. why})
      elseif queue_for(run, call) ~= call.queue then
        reroute(run, call)
      end
    end
  end
end

-- What a run has made can be collected even when its budget is spent, or it has landed.
local function is_collecting(call) return call.tool == 'run.snapshot' or call.tool == 'run.diff' end

-- A call is about to use the files, so a save that is under way will not have them all. Answers the copy that it may use
-- without asking.
local function use_workspace(head)
  local owned = load_owned(head.id)
  if owned and owned.saving then
    owned.saving = nil
    save_owned(owned)
  end
  return owned and not owned.saved and owned.copy or 0
end

-- Only its owner can discard it, and a run that has landed may yet be resumed.
local function give_up_workspace(head, why)
  local owned = load_owned(head.id)
  if not owned then return end
  owned.source, owned.discarded = nil, why ~= 'abandoned' and not head.landed or owned.copy == 0 or nil
  count_on(owned, nil)
  redis.call('PUBLISH', key.workspaces_channel, head.id)
end

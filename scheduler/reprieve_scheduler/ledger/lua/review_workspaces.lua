-- Tells a worker what to do with the owned workspaces on its disk. `copies` has the number of each, by its run.
-- With `locked`, the worker is about to do it. Reads those runs and the calls on that disk. Writes the workspaces.
local worker = load_worker(input.worker)
if not worker or not worker.work_disk then return '{}' end
-- Of two workers that leave together, the second must know that it is the last.
if input.draining and not worker.draining then
  worker.draining = true
  save_worker(worker)
  review_offers()
end

local in_use = nil
local function is_in_use(id)
  if in_use then return in_use[id] end
  in_use = {}
  for _, peer in ipairs(all_workers()) do
    for _, token in ipairs(peer.work_disk == worker.work_disk and redis.call('HKEYS', key.held(peer.name)) or {}) do
      local run = load_run(run_of(string.match(token, '^[^/]*')))
      if run and run.source then in_use[head_of(run).id] = true end
    end
  end
  return in_use[id]
end

local function chore_for(owned, copy)
  local head = load_run(owned.id)
  local is_over, is_current = not head or head.closed, copy > 0 and copy >= owned.copy
  if is_over then
    if owned.counted_on then count_on(owned, nil) end
    return is_in_use(owned.id) and 'wait' or is_current and not owned.saved and not owned.discarded and 'save' or 'delete'
  end
  if not has_label(worker, head.disk) then return copy > 0 and not is_current and (is_in_use(owned.id) and 'wait' or 'delete') or nil end
  if not is_current or owned.saved or not worker.draining or is_attended(head.disk) then return nil end
  return is_in_use(owned.id) and 'wait' or 'save'
end

-- One that has no record is left alone, since it may be another installation's.
local chores_by_run = {}
for id, copy in pairs(input.copies) do
  local owned = load_owned(id)
  chores_by_run[id] = owned and chore_for(owned, copy)
  if input.locked and chores_by_run[id] == 'save' then
    owned.saving = true
    save_owned(owned)
  elseif input.locked and chores_by_run[id] == 'delete' and owned.copy <= 1 then
    -- It has never moved, so no other disk will ask about it.
    redis.call('EXPIREAT', key.workspace(id), math.max(math.ceil(now) + 3600, (load_run(id) or {}).expires or 0))
  elseif owned and not owned.discarded and redis.call('TTL', key.workspace(id)) < RENEWED_BELOW then
    save_owned(owned)
  end
end
return encode(chores_by_run)

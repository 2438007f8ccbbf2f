-- A worker hands back a call that it has claimed and cannot run. It is refused unless another worker might take it.
-- `unfit` are the offers, or the set of disks, to avoid. `lack` is 'tool', 'folder' or 'disk'.
-- Reads the workers and the catalog. Writes the call, its next queue and its run's home.
local call, run = owned_call(input.token)
if not call then return end
local head = head_of(run)
-- A worker that has another disk at the workspace's path always will, so later calls avoid it too.
if input.lack == 'disk' then
  head.elsewhere = head.elsewhere or {}
  save_run_later(head)
end
call.unfit = call.unfit or {}
for _, id in ipairs(input.unfit) do (input.lack == 'disk' and head.elsewhere or call.unfit)[id] = true end

local function may_be_taken()
  local queue = queue_for(run, call)
  if call.stop or call.pinned_to == call.worker then return false end
  if any_worker(function(worker) return not unmet_need(worker, queue) end) then return true end
  -- A worker that could may be restarting.
  for _, manifest in ipairs(input.lack == 'tool' and load_manifests() or {}) do
    for _, category in ipairs(manifest.categories) do
      if category == call.category and not call.unfit[manifest.id] then return true end
    end
  end
  -- After a migration the catalog is empty, and workers come back one by one.
  return input.lack == 'disk' or call.submitted <= tonumber(done_before('migration') or 0)
end

if may_be_taken() then hand_on(run, call) else finish(run, call, call.stop or {status = 'refused', error = input.why}) end

-- A worker has found that it can run a call that it has claimed, and becomes whatever home the run still lacks: its disk,
-- its job's host, or its pinned worker. Answers false, and hands the call on, if another worker got there first.
local call, run = owned_call(input.token)
if not call then return 'false' end
local head = head_of(run)

-- After its machine restarts, a disk has a new name. Its runs follow, unless the old name is alive: then one is a copy.
local function is_renamed()
  for _, worker in ipairs(all_workers()) do
    if (worker.has or {})[head.disk] then return false end
  end
  return head.disk == input.former
end

local moves = input.disk and head.disk and head.disk ~= input.disk
local holder = call.affinity and run.pins[call.affinity] or call.worker
local host = needs_host(head, call) and not call.pinned_to and head.host or call.host
if holder ~= call.worker or host ~= call.host or moves and not is_renamed() then
  if moves and head.disk == input.former then call.unfit = {[input.disks] = true} end
  if call.stop then finish(run, call, call.stop) else hand_on(run, call) end
  return 'false'
end
if input.disk and head.disk ~= input.disk then head.disk, head.settled_by = input.disk, call.worker end
if call.affinity then run.pins[call.affinity] = call.worker end
set_host(head, head.host or needs_host(head, call) and call.host or nil)
save_run_later(run)
return 'true'

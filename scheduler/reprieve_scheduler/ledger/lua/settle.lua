-- A worker has found that it can run a call that it has claimed, and becomes whatever home the run still lacks: its disk,
-- its job's host, or its pinned worker. Answers false, and hands the call on, if another worker got there first.
-- Reads the workers. Writes the run's home and pins, or the call and its next queue.
local call, run = owned_call(input.token)
if not call then return 'false' end
local head = head_of(run)

local moves = input.disk and head.disk and head.disk ~= input.disk
local holder = call.affinity and run.pins[call.affinity] or call.worker
local host = needs_host(head, call) and not call.pinned_to and head.host or call.host
if holder ~= call.worker or host ~= call.host or moves and (head.disk ~= input.former or is_alive(head.disk)) then
  if call.stop then finish(run, call, call.stop) else hand_on(run, call) end
  return 'false'
end
if input.disk and head.disk ~= input.disk then head.disk, head.settled_by = input.disk, call.worker end
if call.affinity then run.pins[call.affinity] = call.worker end
set_host(head, head.host or needs_host(head, call) and call.host or nil)
save_run_later(run)
return 'true'

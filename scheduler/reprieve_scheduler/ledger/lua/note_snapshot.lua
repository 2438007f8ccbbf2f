-- Records an owned workspace's latest snapshot. With `by`, a worker has saved it as review_workspaces.lua said.
-- Writes the workspace, its run's pins and the outbox.
local head, owned = load_run(input.run), load_owned(input.run)
if not owned or owned.snapshot == input.snapshot or owned.saved then return end
owned.snapshot = input.snapshot
if input.by and owned.saving then
  owned.saved, owned.saving, owned.saved_on, owned.saved_by = true, nil, head and head.disk, input.by
  if head and head.closed then
    raise_event(head, 'workspace.saved', {snapshot = input.snapshot})
  elseif head then
    head.pins.shell = nil
    save_run(head)
  end
end
save_owned(owned)
resolve_stranded_calls()
